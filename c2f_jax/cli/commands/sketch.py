"""Sketch a photo, or every photo in a directory.

Detects and aligns each face, writes OUTPUT/<stem>.png for the largest and <stem>-2.png and so on
for the others, and prints the paths.

  c2f sketch --input=me.jpg --output=out
  c2f sketch --input=me.jpg --output=out --style=line --scale=2 --frame=photo
  c2f sketch --input=me.jpg --output=out --like=drawings/
"""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import skimage.data
from absl import flags

from c2f_jax.cli.arguments import Arguments, UsageError
from c2f_jax.cli.host_flags import define_hosts, join_hosts
from c2f_jax.cli.model_flags import define_model, get_fine_settings, open_model
from c2f_jax.data.output_plan import OutputPlan, find_source_images
from c2f_jax.data.outputs import Origin
from c2f_jax.data.sample import ASTRONAUT_EYES
from c2f_jax.image.geometry import Eyes
from c2f_jax.inference import files
from c2f_jax.inference.methods import METHODS
from c2f_jax.inference.regions import FRAMES, MAX_SCALE, check_render_options, find_regions
from c2f_jax.io.failures import FailureLog
from c2f_jax.runtime.hosts import shard_files
from c2f_jax.style_transfer.drawings import MAX_DRAWINGS, check_drawing_count


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    define, string = arguments.define_flag, flags.DEFINE_string
    define(string, "input", None, "A photo or a directory. Without it, a sample portrait.")
    define(string, "output", None, "The directory for the sketches.", required=True)
    text = (
        "c2f is both stages, and coarse the generator alone. express filters the full photo, at "
        "its own size. The rest are the first paper's baselines."
    )
    define(flags.DEFINE_enum, "method", "c2f", METHODS, text)
    text = "face writes each face to its own file, and photo sketches the full frame."
    define(flags.DEFINE_enum, "frame", "face", FRAMES, text)
    text = f"From 1 to {MAX_SCALE}: enlarges the sketch by this factor, with detail from the photo."
    define(flags.DEFINE_float, "scale", 1, text)
    text = "left_x,left_y,right_x,right_y in the upright photo's pixels, instead of detection."
    define(flags.DEFINE_list, "eyes", None, text)
    text = (
        "Skips face detection. Each photo is resized and cropped, or for --frame=photo unchanged."
    )
    define(flags.DEFINE_boolean, "aligned", False, text)
    define(flags.DEFINE_integer, "seed", None, "Samples the generator's noise.", 0, 2**31 - 1)
    text = (
        f"Transfers the style of this portrait drawing, or of a directory of up to {MAX_DRAWINGS}. "
        "Scans and phone photos work. With --aligned, they are not aligned either."
    )
    define(string, "like", None, text)
    define_model(arguments)
    define_hosts(arguments)


def run(arguments: Arguments) -> int:
    """Runs the command."""
    eyes, output, failures = _parse_eyes(arguments), arguments.get_path("output"), FailureLog()
    method, style, has_input = arguments["method"], arguments["style"], arguments.is_set("input")
    is_filter_only = has_input and method == "express" and eyes is None
    _reject_unused_flags(arguments, is_filter_only)
    join_hosts(arguments)
    if is_filter_only:
        plan = OutputPlan("sketch", arguments.get_path("input"), output)
        with shard_files(plan.inputs) as shard:
            _print_paths(files.write_express_sketches(shard, plan, failures))
        return failures.exit_status

    check_render_options(arguments["frame"], arguments["scale"], method)
    model, options = open_model(arguments), {x: arguments[x] for x in ("method", "style", "seed")}
    if arguments["like"] is None:
        options["fine"] = get_fine_settings(arguments, model, [method], [style])[method]
    else:
        model.require_transfer_weights()
        drawings = list(find_source_images("sketch", source := arguments.get_path("like"), output))
        check_drawing_count(len(drawings), source)
        model = files.load_references(model, drawings, arguments["aligned"], failures)
    geometry = {name: arguments[name] for name in ("frame", "scale", "aligned")}
    find: Any = functools.partial(find_regions, template=model.template, eyes=eyes, **geometry)
    write: Any = functools.partial(files.write_sketches, model, **geometry, **options)
    if has_input:
        plan = OutputPlan("sketch", arguments.get_path("input"), output)
        with shard_files(plan.inputs) as shard:
            _print_paths(write(files.iterate_jobs(shard, plan, find, failures)))
    else:
        origin = Origin.from_paths("sketch", output)
        origin.check_writable([path := output / "astronaut.png"])
        with shard_files([path]) as shard:
            photo = skimage.data.astronaut()
            jobs = (files.RenderJob(find(photo, eyes=ASTRONAUT_EYES)[0], x, origin) for x in shard)
            _print_paths(write(jobs))
    return failures.exit_status


def _print_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        print(path)


def _reject_unused_flags(arguments: Arguments, is_filter_only: bool) -> None:
    method = arguments["method"]
    if not METHODS[method].uses_generator or method == "fcn":
        arguments.reject_unused(f"--method={method} has no noise", "seed")
    if arguments["like"] is not None:
        unused = ["method"] * (method != "c2f") + ["frame"] * (arguments["frame"] != "face")
        reason = "--like sketches aligned faces, with its own fine stage"
        arguments.reject_unused(reason, "style", "config.", *unused)
    if arguments["input"] is None:
        arguments.reject_unused("the sample portrait's eyes are known", "aligned")
    if is_filter_only:
        unused = ["workdir", "config", "config.", "aligned", "style", "frame", "scale"]
        arguments.reject_unused("--method=express filters the full photo", *unused)


def _parse_eyes(arguments: Arguments) -> Eyes | None:
    if arguments["eyes"] is None:
        return None
    if arguments["aligned"] or arguments["input"] is None:
        raise UsageError("--eyes needs --input, and cannot be combined with --aligned.")
    try:
        return Eyes(*map(float, arguments["eyes"]))
    except (TypeError, ValueError):
        raise UsageError("--eyes takes four numbers: left_x,left_y,right_x,right_y.") from None
