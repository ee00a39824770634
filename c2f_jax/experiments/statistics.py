"""Means with bootstrap confidence intervals, and tables of them as text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

_BATCH_COUNT, _BATCH_SIZE = 20, 100  # 2,000 resamples, in batches that bound memory


class Estimate(NamedTuple):
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def estimate_mean(values: ArrayLike) -> Estimate:
    """Returns the mean of `values`, with an interval from a seeded percentile bootstrap.

    To compare two methods, pass the differences of their paired scores.
    """
    values = np.asarray(values, np.float64)
    rng = np.random.default_rng(0)
    means = [rng.choice(values, (_BATCH_SIZE, len(values))).mean(1) for _ in range(_BATCH_COUNT)]
    return Estimate(float(values.mean()), *np.percentile(means, (2.5, 97.5)).tolist())


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Returns `rows` as an aligned Markdown table. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
