"""Validating arrays' values, which is possible only if they are concrete and not traced."""

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike

from c2f_jax.errors import require


def is_traced(*trees: object) -> bool:
    """Returns whether any leaf of `trees` is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_tracing() -> bool:
    """Returns whether the caller runs inside a JAX transformation, such as `jit` or `grad`."""
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state != get_opaque_trace_state()


def get_value_range(values: np.ndarray | jax.Array) -> tuple[float, float]:
    """Returns the minimum and maximum of a concrete array. Both are NaN if it holds a NaN."""
    if isinstance(values, jax.Array) and all(d.platform == "cpu" for d in values.devices()):
        values = np.asarray(values) if values.is_fully_addressable else values  # No copy is made.
    # Inside `jit`, even arithmetic on a constant would be traced.
    with jax.ensure_compile_time_eval():
        return float(values.min()), float(values.max())


def require_finite(values: ArrayLike, name: str) -> None:
    """Raises `InputError` if `values` is not real, or is concrete and holds a NaN or infinity."""
    array = values if isinstance(values, jax.Array) else np.asarray(values)
    require(
        array.dtype.kind in "biuf" or jax.dtypes.issubdtype(array.dtype, np.floating),
        f"{name} has type {array.dtype}; give real numbers.",
    )
    if not is_traced(array) and array.size:
        require(
            bool(np.isfinite(get_value_range(array)).all()),
            f"{name} holds a NaN or an infinity; give finite numbers.",
        )


def require_non_negative(values: ArrayLike, name: str) -> None:
    """Raises `InputError` if `values` is concrete and holds a negative or non-finite number."""
    require_finite(values, name)
    if not is_traced(values) and np.size(values):
        low, _ = get_value_range(values if isinstance(values, jax.Array) else np.asarray(values))
        require(low >= 0, f"{name} {'holds' if np.ndim(values) else 'is'} {low:g}; give 0 or more.")
