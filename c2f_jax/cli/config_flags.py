"""A run's settings, from `--config` and its `--config.KEY=VALUE` overrides."""

from typing import Any

from ml_collections import FieldReference

from c2f_jax.cli.arguments import Arguments
from c2f_jax.training.config import TrainConfig, default_config, read_config


def open_train_config(arguments: Arguments, name: str, **changes: Any) -> TrainConfig:
    """Reads the preset or file `name`, and applies the overrides and `changes` to its `train`."""
    sections, known = read_config(name).to_dict(), default_config()
    for loss_name in sections.get("parts", {}).get("losses") or ():
        known.loss[loss_name] = FieldReference(1.0, object)
    overrides = arguments.parse_overrides({k: v for k, v in known.items() if k != "parts"})
    for key, value in (overrides | {f"train.{k}": v for k, v in changes.items()}).items():
        section, field = key.split(".")
        sections[section] = sections.get(section, {}) | {field: value}
    config = TrainConfig.from_config(sections)
    for key in overrides:
        if reason := config.find_unused_reason(key):
            arguments.reject_unused(reason, f"config.{key}")
    return config
