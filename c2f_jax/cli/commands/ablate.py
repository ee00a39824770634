"""Vary the fine stage's settings one at a time, on a model's validation pairs.

Prints each variant's change from the model's own settings, with half of its 95% interval, and
writes ablation.json. No test pair is read. Each setting has a flag for the values to try. Without
any, five settings are swept.

  c2f ablate --workdir=runs/cuhk --data=CUFS/cuhk --alpha=1,10,1000 --search=photo,sketch
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from c2f_jax.baselines.patch_methods import PATCH_METHODS
from c2f_jax.cli import model_flags
from c2f_jax.cli.arguments import Arguments, UsageError
from c2f_jax.cli.data_flags import define_data, define_layout, get_data_sources, open_data
from c2f_jax.cli.face_flags import define_aligned
from c2f_jax.cli.lpips_flags import define_lpips, open_lpips
from c2f_jax.data.outputs import Origin
from c2f_jax.experiments import ablation
from c2f_jax.experiments.comparison import format_changes
from c2f_jax.experiments.held_out import select_validation_pairs
from c2f_jax.fine.settings import FineSettings
from c2f_jax.inference.methods import METHODS

_DEFAULTS = dataclasses.asdict(FineSettings())
_PARSERS: dict[type, tuple[Callable[[str], Any], str]] = {
    bool: (flags.BooleanParser().parse, "booleans"),
    int: (int, "integers"),
    float: (float, "numbers"),
    str: (str, "strings"),
}


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    define_data(arguments)
    define_layout(arguments)
    model_flags.define_model(arguments)
    define = arguments.define_flag
    define(flags.DEFINE_enum, "method", "c2f", ("c2f", *PATCH_METHODS), "The method to vary.")
    for name in _DEFAULTS:
        define(flags.DEFINE_list, name, None, f"Values of fine.{name} to try.")
    model_flags.define_output_directory(arguments)
    define_aligned(arguments)
    define_lpips(arguments)


def run(arguments: Arguments) -> int:
    """Runs the command."""
    model, method = model_flags.open_model(arguments), arguments["method"]
    sweeps, style = _parse_sweeps(arguments, method), arguments["style"]
    base = model_flags.get_fine_settings(arguments, model, [method], [style])[method]
    variants = ablation.make_variants(model, style, base, sweeps)
    directory = model_flags.get_output_directory(arguments)
    sources = *get_data_sources(arguments), model_flags.get_model_source(arguments)
    origin = Origin.from_paths("ablate", directory, *sources)
    origin.check_writable([output := directory / "ablation.json"])
    dataset = open_data(arguments, arguments["layout"])
    examples = select_validation_pairs(model, dataset, aligned=arguments["aligned"], style=style)
    table = ablation.score_variants(model, method, style, variants, examples, open_lpips(arguments))
    origin.write_text(output, ablation.format_json(table, method))
    print(format_changes(table, ablation.BASE))
    return 0


def _parse_sweeps(arguments: Arguments, method: str) -> dict[str, Sequence[Any]]:
    """Returns the values in the flags, or else the default sweeps whose flags are not set empty."""
    unused = (name for name in _DEFAULTS if not METHODS[method].uses(name))
    arguments.reject_unused(f"--method={method} does not use it", *unused)
    sweeps: dict[str, Sequence[Any]] = {}
    for name in filter(arguments.__getitem__, _DEFAULTS):
        parse, type_name = _PARSERS[type(_DEFAULTS[name])]
        try:
            sweeps[name] = list(map(parse, arguments[name]))
        except ValueError:
            raise UsageError(f"--{name} expects comma-separated {type_name}.") from None
    return sweeps or {k: v for k, v in ablation.DEFAULT_SWEEPS.items() if not arguments.is_set(k)}
