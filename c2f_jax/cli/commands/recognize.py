"""Find the photo of each sketch in a gallery.

Prints each probe's best matches, then rank-k accuracy for the probes whose identity is in the
gallery. Identities come from file names, or from a directory's manifest.csv. Unaligned faces are
aligned first. Someone is always nearest, so a match is no evidence of identity.

  c2f recognize --gallery=CUFS/cuhk/test/photos --probes=CUFS/cuhk/test/sketches --output=report
"""

import dataclasses
import functools
import json
import sys

from absl import flags

from c2f_jax.cli.arguments import Arguments, UsageError
from c2f_jax.cli.face_flags import define_aligned, estimate_file_alignment
from c2f_jax.experiments import identification_report as report
from c2f_jax.experiments.identification import FaceFiles, learn_from_directory, search_gallery
from c2f_jax.express.recognizer import FULL_FRAME, PAPER, Crop, FaReS
from c2f_jax.io.failures import FailureLog


def define_flags(arguments: Arguments) -> None:
    """Defines the command's flags."""
    define, string = arguments.define_flag, flags.DEFINE_string
    define(string, "gallery", None, "A directory of photos.", required=True)
    define(string, "probes", None, "A sketch or photo, or a directory of them.", required=True)
    define(string, "output", None, f"A directory for {', '.join(report.FILE_NAMES)}.")
    define(flags.DEFINE_integer, "top", 5, "The number of matches per probe.", 1)
    define(flags.DEFINE_boolean, "json", False, "Prints the results as JSON.")
    define(string, "pairs", None, "A directory with photos/ and sketches/ to learn from first.")
    method_help = "default is a learned metric, and paper is the express paper's FaReS."
    define(flags.DEFINE_enum, "method", "default", ("default", "paper"), method_help)
    crop_help = "For paper: none, or left,top,right,bottom in the pixels of a 200x250 face."
    define(string, "crop", ",".join(map(str, PAPER.crop)), crop_help)
    define(flags.DEFINE_integer, "d", PAPER.d, "For paper: 2DPCA eigenvectors per axis.", 1)
    define_aligned(arguments)


def run(arguments: Arguments) -> int:
    """Runs the command, and returns its exit status."""
    fares, failures = _parse_fares(arguments), FailureLog()
    estimate_alignment = functools.partial(estimate_file_alignment, arguments)
    gallery = FaceFiles(arguments.get_path("gallery"), estimate_alignment, failures)
    probes = gallery.open_in_same_template(arguments.get_path("probes"))
    directory = None if arguments["output"] is None else arguments.get_path("output")
    origin = directory and report.check_output_directory(directory, gallery, probes)
    metric, pair_digests = None, list[bytes]()
    if arguments["pairs"] is not None:
        metric, pair_digests = learn_from_directory(arguments.get_path("pairs"), gallery)
    matches = search_gallery(gallery, probes, fares or metric, arguments["top"])
    training_digests = set(pair_digests)
    if count := sum(digest in training_digests for digest in probes.digests):
        failures.print_note(f"{count} of the probes are among --pairs, which biases their ranks.")
    settings = dataclasses.asdict(fares) if fares else {"pairs": len(pair_digests)}
    record = report.make_record(arguments["method"], settings, gallery, probes, matches)
    if directory and origin:
        report.write_report(directory, origin, record, gallery, probes, matches)
    text = json.dumps(record, indent=2) if arguments["json"] else report.format_record(record)
    print(text.encode(errors="backslashreplace").decode())
    print("A match is no evidence of identity.", file=sys.stderr)
    return failures.exit_status


def _parse_fares(arguments: Arguments) -> FaReS | None:
    """Returns the recognizer of `--method=paper`, or None for the default method."""
    if arguments["method"] != "paper":
        arguments.reject_unused("it is for --method=paper", "crop", "d")
        return None
    arguments.reject_unused("--method=paper learns nothing", "pairs")
    text = arguments["crop"]
    try:
        crop = FULL_FRAME if text.lower() == "none" else Crop(*map(int, text.split(",")))
    except (TypeError, ValueError):
        raise UsageError(f"expected --crop=LEFT,TOP,RIGHT,BOTTOM or none; got {text!r}.") from None
    return FaReS(crop, arguments["d"])
