"""Score directories of sketches against references, and compare several methods.

Pairs files by name, and prints a row of means for each --input, on the identities that all inputs
have. Further rows get their paired change from the first. A sketch that cannot be scored is
reported and counted, and makes the exit status 1. In a pix2pix results directory, *_fake_B are the
sketches, *_real_B the references and *_real_A the photos.

  c2f score --input=method_a --input=method_b --reference=CUFS/cuhk/test/sketches --output=report
  c2f score --input=results/NAME/test_latest/images
"""

import sys
from pathlib import Path

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.cli.lpips_flags import define_lpips, open_lpips
from c2f_jax.data.outputs import Origin
from c2f_jax.experiments import directories, score_summary
from c2f_jax.experiments.scoring import GREY_PHOTO, MEAN_SKETCH, ResultDirectory
from c2f_jax.io.failures import FailureLog
from c2f_jax.io.files import parse_local_path


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    define, string = arguments.define_flag, flags.DEFINE_string
    text = "A directory of sketches to score. Repeat it for each further method."
    define(flags.DEFINE_multi_string, "input", None, text, required=True)
    text = "A directory of reference sketches, with the same names and size. Required, unless the "
    text += "first --input holds pix2pix results."
    define(string, "reference", None, text)
    define(string, "photos", None, f"Their photos. Adds the row {GREY_PHOTO}, and recognition.")
    text = f"Reference sketches of other people. Adds their mean, as the row {MEAN_SKETCH}."
    define(string, "train_sketches", None, text)
    define(string, "output", None, "A directory for report.html, metrics.json and scores.csv.")
    define(flags.DEFINE_boolean, "json", False, "Prints JSON, which includes each image's scores.")
    define_lpips(arguments)


def run(arguments: Arguments) -> int:
    """Runs the command."""
    if not all(arguments["input"]):
        raise arguments.make_usage_error("--input is empty;")
    inputs = list(map(parse_local_path, arguments["input"]))
    references, photos, train_sketches, output = (
        None if arguments[name] is None else arguments.get_path(name)
        for name in ("reference", "photos", "train_sketches", "output")
    )
    if not references and not directories.has_pix2pix_results(inputs[0]):
        message = f"score needs --reference, as {inputs[0]} lacks *_fake_B and *_real_B images;"
        raise arguments.make_usage_error(message)
    references, path = references or inputs[0], output or Path()
    output_directory = ResultDirectory(path, Origin.from_paths("score", path, references))
    if output:
        output_directory.check_writable()
    failures, lpips = FailureLog(), open_lpips(arguments)
    files = directories.match_files(inputs, references, photos, failures)
    if not files.groups:
        return failures.exit_status
    results = directories.score_files(files, train_sketches, lpips, output_directory)
    format_summary = score_summary.format_json if arguments["json"] else score_summary.format_text
    print(format_summary(results, files, with_lpips=lpips is not None))
    if output:
        from c2f_jax.experiments.report import write_report  # Matplotlib is slow to import.

        print(f"Wrote {write_report(results)}", file=sys.stderr)
    return failures.exit_status
