"""Build a database of test sketches from photos, with no training.

Sketches each photo with the express filter, then randomly displaces the boundaries between the
regions of the face. Writes OUTPUT/v1/<stem>.png, OUTPUT/v2/<stem>.png and so on, and
OUTPUT/manifest.csv, whose path it prints. Aligned photos keep their size, and others are first
aligned at 200x250. `c2f recognize --probes=OUTPUT` reads the result.

  c2f express --input=photos --output=database
  c2f express --input=sketches --output=database --nofilter
"""

import functools
import sys

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.cli.face_flags import define_aligned, estimate_file_alignment
from c2f_jax.errors import require
from c2f_jax.express.database import DatabaseSettings, write_database
from c2f_jax.express.filter import BLUR, GAIN, MIN_BLUR
from c2f_jax.express.manifest import MANIFEST
from c2f_jax.io.failures import FailureLog


def define_flags(arguments: Arguments) -> None:
    """Defines the command's flags."""
    define, integer = arguments.define_flag, flags.DEFINE_integer
    define(flags.DEFINE_string, "input", None, "A photo or a directory.", required=True)
    define(flags.DEFINE_string, "output", None, "The database's directory.", required=True)
    define(integer, "variants", 9, "The number of sketches per photo.", 1, 1000)
    define(integer, "seed", 0, "Seeds the displacements, with each file's name.", 0, 2**31 - 1)
    default_help = "Default: 5 at 200x250, and proportional at other sizes."
    define(integer, "d", None, f"Displacements are less than this many pixels. {default_help}", 2)
    define(flags.DEFINE_boolean, "filter", True, "--nofilter reads sketches, and only jitters.")
    define(flags.DEFINE_float, "blur", BLUR, "Sigma as a fraction of the longer side.", MIN_BLUR, 1)
    define(flags.DEFINE_float, "gain", GAIN, "Scales the darkness of the strokes.")
    define(integer, "batch_size", 32, "The maximum number of sketches in memory.", 1)
    define_aligned(arguments)


def run(arguments: Arguments) -> int:
    """Runs the command, and returns its exit status."""
    blur, gain = arguments["blur"], arguments["gain"]
    require(0 < gain <= 100, f"expected --gain in (0, 100]; got {gain}.")
    require(MIN_BLUR <= blur <= 1, f"expected --blur in [{MIN_BLUR}, 1]; got {blur}.")
    if not arguments["filter"]:
        arguments.reject_unused("--nofilter skips the filter", "blur", "gain")
    filter_options = {"blur": blur, "gain": gain} if arguments["filter"] else {}
    variant_count, seed, d = arguments["variants"], arguments["seed"], arguments["d"]
    settings = DatabaseSettings(variant_count, seed, d, filter_options, arguments["batch_size"])
    source, directory = arguments.get_path("input"), arguments.get_path("output")
    estimate_alignment = functools.partial(estimate_file_alignment, arguments)
    failures = FailureLog()
    if count := write_database(source, directory, settings, estimate_alignment, failures):
        print(f"Wrote {count} sketches.", file=sys.stderr)
        print(directory / MANIFEST)
    return failures.exit_status
