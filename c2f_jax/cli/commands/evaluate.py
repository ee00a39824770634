"""Score a model on the test pairs of a dataset.

Prints the means, and writes metrics.json, scores.csv, report.html and the sketches (in drawn/). A
dataset with no test split is scored on the pairs that training held out. Faces that are not aligned
are aligned first. Each pair is sketched in its own style; --style is for pairs that have none.

  c2f evaluate --workdir=runs/cuhk --data=CUFS/cuhk
"""

import sys

from absl import flags

from c2f_jax.cli import model_flags
from c2f_jax.cli.arguments import Arguments, UsageError
from c2f_jax.cli.data_flags import define_data, define_layout, get_data_sources, open_data
from c2f_jax.cli.face_flags import define_aligned
from c2f_jax.cli.lpips_flags import define_lpips, open_lpips
from c2f_jax.data.outputs import Origin
from c2f_jax.experiments import evaluation, held_out
from c2f_jax.experiments.report import write_report
from c2f_jax.experiments.results import Results
from c2f_jax.experiments.scoring import ResultDirectory
from c2f_jax.inference.methods import METHODS
from c2f_jax.inference.regions import FRAMES


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    define_data(arguments)
    define_layout(arguments)
    model_flags.define_model(arguments)
    define = arguments.define_flag
    define(flags.DEFINE_list, "method", "coarse,c2f", f"One or more of {', '.join(METHODS)}.")
    model_flags.define_output_directory(arguments)
    define_aligned(arguments)
    text = "photo sketches and scores each whole image at its own size, as FS2K always is."
    define(flags.DEFINE_enum, "frame", "face", FRAMES, text)
    text = "--nobaselines omits the rows mean-sketch and grey-photo, to save time."
    define(flags.DEFINE_boolean, "baselines", True, text)
    define_lpips(arguments)


def run(arguments: Arguments) -> int:
    """Runs the command."""
    model, path = model_flags.open_model(arguments), model_flags.get_output_directory(arguments)
    if not arguments["method"]:
        raise UsageError("--method is empty; give one or more methods.")
    options = {name: arguments[name] for name in ("aligned", "style")}
    options["whole"] = arguments["frame"] == "photo"
    dataset = open_data(arguments, arguments["layout"])
    split, examples = held_out.select_test_pairs(model, dataset, **options)
    styles = {evaluation.get_example_style(model, example) for example in examples}
    settings = model_flags.get_fine_settings(arguments, model, arguments["method"], styles)
    sources = *get_data_sources(arguments), model_flags.get_model_source(arguments)
    directory = ResultDirectory(path, Origin.from_paths("evaluate", path, *sources))
    lpips, with_baselines = open_lpips(arguments), arguments["baselines"]
    scores = evaluation.evaluate_model(model, settings, examples, lpips, directory, with_baselines)
    results = Results(split, examples, model.size, scores, directory)
    print(results.format_tables())
    print(f"Wrote {write_report(results)}", file=sys.stderr)
    return 0
