"""The flags that select a model, and override its fine stage's settings."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.fine.settings import FineSettings
from c2f_jax.inference.methods import METHODS
from c2f_jax.inference.model import Model
from c2f_jax.inference.serialization import load
from c2f_jax.io.files import is_bucket_path
from c2f_jax.settings import replace_settings


def define_model(arguments: Arguments, *, fine: bool = True) -> None:
    """Adds the flags that `open_model` reads, and if `fine` those of `get_fine_settings`."""
    text = "A directory that `train` wrote. Without it, the bundled model is used."
    arguments.define_flag(flags.DEFINE_string, "workdir", None, text)
    text = (
        "One of the model's styles. The bundled one has pencil (default), line, bold and hatched."
    )
    arguments.define_flag(flags.DEFINE_string, "style", None, text)
    text = "If that run has a custom generator, the config file that supplies it."
    arguments.define_flag(flags.DEFINE_string, "config", None, text)
    if fine:
        arguments.define_overrides("Changes a fine setting, as in --config.fine.alpha=4.")


def open_model(arguments: Arguments) -> Model:
    """Loads the model that `--workdir` names."""
    generator = None
    if arguments["config"] is not None:
        from c2f_jax.training.config import read_config  # Its libraries are slow to import.

        generator = read_config(arguments["config"]).get("parts", {}).get("generator")
    if generator is None:
        arguments.reject_unused("it supplies no parts.generator", "config")
    workdir = None if arguments["workdir"] is None else arguments.get_path("workdir", bucket=True)
    return load(workdir, generator=generator)


def get_fine_settings(
    arguments: Arguments, model: Model, methods: Sequence[str], styles: Collection[str | None]
) -> dict[str, FineSettings]:
    """Returns each method's settings, after the `--config.fine.KEY=VALUE` flags.

    A scalar override replaces a learned per-patch map.
    """
    overrides = arguments.parse_overrides({"fine": dataclasses.asdict(FineSettings())})
    changes = {key.removeprefix("fine."): value for key, value in overrides.items()}
    cases = itertools.product(methods, styles)
    refining = [METHODS[method] for method, style in cases if model.has_fine_stage(method, style)]
    unused = [key for key in changes if not any(method.uses(key) for method in refining)]
    reason = f"--method={','.join(methods)} does not use it" + " in this style" * bool(model.styles)
    arguments.reject_unused(reason, *(f"config.fine.{key}" for key in unused))
    return {
        method: replace_settings(model.get_fine_settings(method), changes, "fine")
        for method in methods
    }


def define_output_directory(arguments: Arguments) -> None:
    """Adds the flag that `get_output_directory` reads."""
    arguments.define_flag(
        flags.DEFINE_string, "output", None, "The results' directory, if not WORKDIR."
    )


def get_output_directory(arguments: Arguments) -> Path:
    """Returns `--output`, or else `--workdir`."""
    if arguments["output"] is None and arguments["workdir"] is None:
        raise arguments.make_usage_error(
            "the bundled model has no directory for results, so give --output;"
        )
    if arguments["output"] is None and is_bucket_path(arguments.get_path("workdir", bucket=True)):
        raise arguments.make_usage_error("results are not written to a bucket, so give --output;")
    return arguments.get_path("workdir" if arguments["output"] is None else "output")


def get_model_source(arguments: Arguments) -> Path | str:
    """Returns the value that identifies the model in an `Origin`."""
    return "bundled" if arguments["workdir"] is None else arguments.get_path("workdir", bucket=True)
