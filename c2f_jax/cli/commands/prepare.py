"""Align a directory of raw photos and sketches for training.

Writes OUTPUT/<stem>.png for the largest face of every image under INPUT, keeping the tree. Also
writes OUTPUT/eyes.csv, the identities of any manifest.csv, and OUTPUT/contact-sheet.jpg, which
shows each photo beside its sketch, with failures and warnings first. To fix an alignment, edit its
row and run again with --eyes=OUTPUT/eyes.csv.

  c2f prepare --input=raw --output=data
"""

import re

from absl import flags

from c2f_jax.cli.arguments import Arguments, UsageError
from c2f_jax.cli.data_flags import define_layout
from c2f_jax.experiments.preparation import prepare_dataset
from c2f_jax.experiments.review import format_summary
from c2f_jax.io.failures import FailureLog


def define_flags(arguments: Arguments) -> None:
    """Defines the command's flags."""
    define = arguments.define_flag
    define(flags.DEFINE_string, "input", None, "A directory of photos and sketches.", required=True)
    define(flags.DEFINE_string, "output", None, "The output directory.", required=True)
    text = "A table of file,left_x,left_y,right_x,right_y that overrides face detection for the "
    define(flags.DEFINE_string, "eyes", None, text + "listed files. Default: any INPUT/eyes.csv.")
    define(flags.DEFINE_string, "size", "200x250", "The width and height of the aligned images.")
    text = "Crops tighter by this factor, such as 1.15, to exclude a scan's margins."
    define(flags.DEFINE_float, "zoom", 1.0, text)
    define_layout(arguments)


def run(arguments: Arguments) -> int:
    """Runs the command, and returns its exit status."""
    source, directory = arguments.get_path("input"), arguments.get_path("output")
    eyes_path = None if arguments["eyes"] is None else arguments.get_path("eyes")
    match = re.fullmatch(r"(\d{2,4})[x,](\d{2,4})", arguments["size"].lower())
    if not match or min(map(int, match.groups())) < 16:
        raise UsageError("--size takes a width and a height from 16 to 9999, as in 200x250.")
    if not 1 <= (zoom := arguments["zoom"]) <= 3:
        raise UsageError(f"--zoom is {zoom:g}; expected a number from 1 to 3.")
    size, log, layout = (int(match[2]), int(match[1])), FailureLog(), arguments["layout"]
    groups = prepare_dataset(source, directory, size, zoom, eyes_path, log, print, layout)
    log.print_note(format_summary(groups))
    return log.exit_status
