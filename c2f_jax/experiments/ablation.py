"""Varying the fine stage's settings one at a time, on validation pairs."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from c2f_jax.data.dataset import Example
from c2f_jax.errors import prefix_errors, require
from c2f_jax.experiments import evaluation
from c2f_jax.experiments.comparison import compute_changes
from c2f_jax.fine.bank import grid_for
from c2f_jax.fine.settings import FineSettings
from c2f_jax.inference.model import Model
from c2f_jax.metrics.lpips import LpipsWeights
from c2f_jax.metrics.suite import ScoreTable

BASE = "base"
DEFAULT_SWEEPS: dict[str, Sequence[float]] = {
    "alpha": (0.0, 1.0, 10.0, 100.0, 1000.0),
    "beta": (0.0, 0.1, 1.0, 10.0, 100.0),
    "keep": (0.0, 0.5),
    "candidates": (1, 5, 10, 20),
    "search_radius": (0, 2, 5, 8),
}


def make_variants(
    model: Model, style: str | None, base: FineSettings, sweeps: Mapping[str, Sequence[Any]]
) -> dict[str, FineSettings]:
    """Returns `base`, and a validated copy for each value in `sweeps` that differs from it."""
    require(model.has_fine_stage("c2f", style), "this style has no fine stage; change --style.")
    variants = {BASE: base} | {
        f"{name}={str(value).removesuffix('.0')}": dataclasses.replace(base, **{name: value})
        for name, values in sweeps.items()
        for value in values
        if np.ndim(getattr(base, name)) or value != getattr(base, name)
    }
    require(len(variants) > 1, "every value to try equals the base setting; give other values.")
    for name, fine in variants.items():
        with prefix_errors(name):
            fine.check_values()
            grid_for(model.require_bank(), fine)
    return variants


def score_variants(
    model: Model,
    method: str,
    style: str | None,
    variants: Mapping[str, FineSettings],
    examples: Sequence[Example],
    lpips: LpipsWeights | None,
) -> ScoreTable:
    """Scores `variants`, the coarse stage and the trivial baselines on `examples` of `style`."""
    styles = [model.resolve_style(evaluation.get_example_style(model, e)) for e in examples]
    examples = [e for e, x in zip(examples, styles, strict=True) if x == model.resolve_style(style)]
    require(bool(examples), "no validation pair has this style; choose another --style.")
    methods: dict[str, evaluation.SketchFunction] = {
        name: functools.partial(model.sketch, method=method, style=style, fine=fine)
        for name, fine in variants.items()
    }
    methods |= evaluation.bind_methods(model, {"coarse": None}, style)
    methods |= evaluation.make_trivial_baselines(model, style)
    return evaluation.run_methods(methods, examples, model.size, lpips)


def format_json(table: ScoreTable, method: str) -> str:
    """Returns the contents of ablation.json: each variant's means, and its changes from `BASE`."""
    variants = {
        name: {
            "means": {metric: float(values.mean()) for metric, values in table[name].items()},
            "change_from_base": {metric: change._asdict() for metric, change in row.items()},
        }
        for name, row in compute_changes(table, BASE).items()
    }
    header = {"format": 1, "method": method, "pairs": len(next(iter(table[BASE].values())))}
    return json.dumps(header | {"variants": variants}, indent=2) + "\n"
