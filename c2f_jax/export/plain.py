"""Evaluating a jaxpr with only the primitives that the ONNX converter supports."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from c2f_jax.runtime.concrete import is_traced


def _stack_arrays(*parts: Any, axis: int) -> Any:
    return jax.lax.concatenate([jax.lax.expand_dims(part, [axis]) for part in parts], axis)


def _concatenate_nonempty(*parts: Any, dimension: int) -> Any:
    return jax.lax.concatenate([part for part in parts if part.size], dimension)


def _convolve_undilated(x: Any, kernel: Any, *, dimension_numbers: Any, **options: Any) -> Any:
    """Equals the convolution, with the kernel in ONNX's axis order and input dilation explicit."""
    for axis, step in zip(dimension_numbers.lhs_spec[2:], options["lhs_dilation"], strict=True):
        if step > 1:
            spread = _stack_arrays(x, *[x * 0] * (step - 1), axis=axis + 1)
            x = jax.lax.slice_in_dim(jax.lax.collapse(spread, axis, axis + 2), 0, 1 - step, 1, axis)
    options["lhs_dilation"] = (1,) * (x.ndim - 2)
    standard = dimension_numbers._replace(rhs_spec=tuple(range(kernel.ndim)))
    kernel = np.transpose(kernel, dimension_numbers.rhs_spec)
    return jax.lax.conv_general_dilated_p.bind(x, kernel, dimension_numbers=standard, **options)


# What replaces each primitive. Calls are inlined, and hints to XLA are dropped.
_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "jit": lambda *values, jaxpr, **_: replay_jaxpr(jaxpr, values),
    "custom_jvp_call": lambda *values, call_jaxpr, **_: replay_jaxpr(call_jaxpr, values),
    "custom_vjp_call": lambda *values, call_jaxpr, **_: replay_jaxpr(call_jaxpr, values),
    "optimization_barrier": lambda *values: values,
    "stack": _stack_arrays,
    "concatenate": _concatenate_nonempty,
    "conv_general_dilated": _convolve_undilated,
}


def replay_jaxpr(traced: ClosedJaxpr, inputs: Sequence[Any]) -> list[Any]:
    """Evaluates `traced`. None of its Python runs, so the converter's patches cannot alter it.

    Empty arrays, and values that depend on no traced input, become constants.
    """
    jaxpr = traced.jaxpr
    values_by_variable = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *inputs], strict=True)
    )

    def read_variables(names: Sequence[Any]) -> list[Any]:
        return [
            name.val if isinstance(name, Literal) else values_by_variable[name] for name in names
        ]

    for equation in jaxpr.eqns:
        apply, values = (
            _REPLACEMENTS.get(equation.primitive.name, equation.primitive.bind),
            read_variables(equation.invars),
        )
        with contextlib.nullcontext() if is_traced(values) else jax.core.eval_context():
            results = apply(*values, **equation.params)
        results = results if equation.primitive.multiple_results else [results]
        results = [x if np.size(x) else np.empty(x.shape, x.dtype) for x in results]
        values_by_variable.update(zip(equation.outvars, results, strict=True))
    return read_variables(jaxpr.outvars)
