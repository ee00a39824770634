"""Piecewise linear schedules, for loss weights and learning rates.

In a config, a schedule is a number or a list of (position, weight) points. The first phase runs
from position 0 to 1 and the joint phase from 1 to 2, whatever their step counts. The weight is
linear between points and constant outside them. Two points at one position make a discontinuity.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from c2f_jax.errors import require
from c2f_jax.settings import coerce_value

Schedule = float | tuple[tuple[float, float], ...]


class StepSchedule(NamedTuple):
    """A function of the step, as consecutive linear segments. It is a pytree of arrays."""

    steps: Int[np.ndarray, "segments 2"]  # each segment's start and stop
    values: Float[np.ndarray, "segments 2"]  # its values there

    def __call__(self, step: ArrayLike) -> Float[Array, ""]:
        """Returns the value at `step`, from the last segment that starts at or before it."""
        index = jnp.sum(self.steps[1:, 0] <= step)
        (start, stop), (first, last) = (jnp.asarray(array)[index] for array in self)
        return (first - last) * (1 - (step - start) / (stop - start)) + last


def parse_schedule(value: Any, name: str) -> Schedule:
    """Validates the number or list of points that the config key `name` holds."""
    if not isinstance(value, list | tuple):
        weight = coerce_value(value, float, name)
        require(0 <= weight < math.inf, f"{name} is {weight}; it must be 0 or more.")
        return weight
    try:
        points = tuple(tuple(coerce_value(x, float, name) for x in point) for point in value)
        positions, weights = zip(*points, strict=True)
    except (TypeError, ValueError):
        positions = weights = ()
    is_sorted = all(first <= second for first, second in itertools.pairwise((0, *positions, 2)))
    require(
        is_sorted and bool(weights) and all(0 <= weight < math.inf for weight in weights),
        f"{name} is {value}; give a number, or [(position, weight), ...] with positions in order "
        "from 0 to 2 and weights of 0 or more.",
    )
    return tuple(zip(positions, weights, strict=True))


def make_step_schedule(schedule: Schedule, phase: int, step_count: int) -> StepSchedule:
    """Returns `schedule` as a function of the step within phase 0 or 1."""
    points = [(round((x - phase) * step_count), y) for x, y in _get_points(schedule)]
    points = [(-step_count, points[0][1]), *points, (2 * step_count, points[-1][1])]
    segments = np.array(list(itertools.pairwise(points)))
    steps, values = segments[..., 0].astype(np.int32), segments[..., 1].astype(np.float32)
    is_in_phase = np.maximum(steps[:, 0], 0) < np.minimum(steps[:, 1], step_count)
    return StepSchedule(steps[is_in_phase], values[is_in_phase])


def is_equivalent(first: Schedule, second: Schedule, *, phases: int) -> bool:
    """Returns whether two schedules have the same weights throughout the first `phases` phases."""
    points = _get_points(first), _get_points(second)
    positions = sorted({0, phases, *(x for x, _ in itertools.chain(*points) if x < phases)})
    # Both are linear between these positions, so two samples per interval decide equality.
    samples = np.linspace(positions[:-1], positions[1:], 4)[1:3]
    return bool(np.allclose(*(np.interp(samples, *np.transpose(p)) for p in points)))


def _get_points(schedule: Schedule) -> tuple[tuple[float, float], ...]:
    return schedule if isinstance(schedule, tuple) else ((0.0, schedule),)
