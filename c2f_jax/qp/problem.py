"""The solver's options and its result, and the validation that both kinds of problem share."""

import dataclasses
import math
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from c2f_jax.errors import require, require_choice
from c2f_jax.qp.energy import Energy
from c2f_jax.runtime.concrete import require_finite

Weights = Float[Array, "*nodes K"]


class ConvergenceWarning(UserWarning):
    """The solver stopped before its estimate of the error reached the tolerance."""


class Problem(Protocol):
    """The caller's coefficients, as a pytree. The energy is w'Qw + linear'w."""

    @property
    def linear(self) -> Weights | None:
        """The linear term, or None for zeros."""

    def matvec(self, weights: Weights) -> Weights:
        """Returns Q @ weights."""

    def build_energy(self, scale: Any = None, *, differentiable: bool = False) -> Energy:
        """Converts to the solver's form, whose product has a gradient if `differentiable`."""


class Solution(NamedTuple):
    """Weights on the simplices, and how near the minimiser they are.

    Attributes:
        weights: Each node's weights. All are NaN if the problem is not finite or not convex.
        residual: An estimate of the largest error of a weight; see `scale` in `solve` for the
            alternative. NaN if the weights are.
        iterations: The solver's steps. Each is one product with the problem's matrix.
    """

    weights: Weights
    residual: Float[Array, ""]
    iterations: Int[Array, ""]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments that `solve` and `solve_graph` share.

    Attributes:
        tolerance: The solver stops once `Solution.residual` is this small.
        max_iterations: The limit on `Solution.iterations`.
        solver: "admm", the built-in solver, which selects its method from the problem's structure;
            or jaxopt's "projected_gradient" or "box_osqp".
        differentiation: "implicit", at the solution, or "unrolled", through the solver's steps.
            Unrolling needs memory in proportion to `max_iterations`, so lower that to about 200.
        check_convexity: Whether to search for a direction of negative curvature. An energy that is
            a sum of squares has none.
    """

    tolerance: float = 1e-3
    max_iterations: int = 10_000
    solver: str = "admm"
    differentiation: str = "implicit"
    check_convexity: bool = True

    def check(self, prefix: str = "") -> None:
        """Raises `InputError` for a value out of range, with `prefix` before its name."""
        require(
            0 <= self.tolerance < math.inf,
            f"{prefix}tolerance is {self.tolerance}; it must be 0 or more.",
        )
        require(
            0 < self.max_iterations < 2**31,
            f"{prefix}max_iterations is {self.max_iterations}; it must be above 0, and below 2^31.",
        )
        require_choice(f"{prefix}solver", self.solver, ("admm", "projected_gradient", "box_osqp"))
        require_choice(f"{prefix}differentiation", self.differentiation, ("implicit", "unrolled"))
        require(
            self.differentiation == "implicit" or self.solver == "admm",
            f"{prefix}differentiation is 'unrolled', which needs {prefix}solver to be 'admm'.",
        )


def check_initial_weights(
    weights: ArrayLike | None, shape: tuple[int, ...], name: str = "initial_weights"
) -> None:
    """Raises `InputError` unless `weights` is None, or is finite and has this `shape`."""
    if weights is not None:
        require(
            np.shape(weights) == shape, f"{name} has shape {np.shape(weights)}; expected {shape}."
        )
        require_finite(weights, name)


def convert_coefficients(**coefficients: Any) -> dict[str, Any]:
    """Converts all but None to one float dtype. Raises `InputError` if any is not finite."""
    arrays = {name: values for name, values in coefficients.items() if values is not None}
    for name, values in arrays.items():
        require_finite(values, name)
    arrays = {name: jnp.asarray(values) for name, values in arrays.items()}
    dtype = jnp.result_type(*arrays.values(), jnp.float32)
    return coefficients | {name: values.astype(dtype) for name, values in arrays.items()}
