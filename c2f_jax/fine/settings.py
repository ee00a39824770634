"""The fine stage's parameters."""

import dataclasses
import math
from typing import Any

import jax
from jax.typing import ArrayLike

from c2f_jax.errors import require, require_choice
from c2f_jax.qp import Options
from c2f_jax.runtime.concrete import require_non_negative


def _make_static_field(default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class FineSettings:
    """Parameters of `refine`. The defaults are the paper's.

    This is a pytree whose leaves are the first four attributes: they can be traced and
    differentiated, and changing them does not recompile.

    Attributes:
        alpha: Weight of the coarse term of Eq. 9, a scalar or an [I, J] map.
        beta: Weight of the photo term, a scalar or an [I, J] map.
        smoothness: Weight of the overlap term, a scalar. The paper fixes it at 1.
        keep: The fraction of the coarse patch that is blended into each output patch, a scalar or
            an [I, J] map. Mixing candidates averages strokes away, and this restores them.
        blank: If above 0, the tone of blank paper. Coarse pixels of that tone pass through
            unchanged, so that exemplars of other heads leave no halo.
        patch_size: Side of a patch in pixels.
        overlap: Pixels that neighbouring patches share.
        search_radius: A candidate's maximum offset from its patch, in pixels along each axis.
        candidates: The paper's K, the number of candidates that each search returns.
        search: Which searches run: "both", "photo" or "sketch".
        overlap_on: Whether the overlap term compares "sketch" or "photo" patches.
        solver: "admm", "projected_gradient" or "box_osqp".
        tolerance: The solver stops once each patch's error has this relative energy at most.
        max_iterations: The limit on the solver's steps.
        ridge: Added to the diagonal of each patch's block, relative to that diagonal's mean. It
            makes the weights unique where candidates repeat.
        differentiation: "implicit", at the solution, or "unrolled", through the ADMM steps.
            Unrolling stores every one of `max_iterations` steps, so lower that to about 200.
    """

    alpha: ArrayLike = 100.0
    beta: ArrayLike = 1.0
    smoothness: ArrayLike = 1.0
    keep: ArrayLike = 0.0
    blank: float = _make_static_field(0.0)
    patch_size: int = _make_static_field(11)
    overlap: int = _make_static_field(7)
    search_radius: int = _make_static_field(5)
    candidates: int = _make_static_field(10)
    search: str = _make_static_field("both")
    overlap_on: str = _make_static_field("sketch")
    solver: str = _make_static_field("admm")
    tolerance: float = _make_static_field(3e-4)
    max_iterations: int = _make_static_field(10_000)
    ridge: float = _make_static_field(1e-5)
    differentiation: str = _make_static_field("implicit")

    @property
    def solver_options(self) -> Options:
        """The subset of these settings that `qp.solve` takes."""
        names = ("solver", "tolerance", "max_iterations", "differentiation")
        return Options(**{name: getattr(self, name) for name in names})

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range. Traced values are not checked."""
        for name in ("alpha", "beta", "smoothness", "keep", "search_radius"):
            require_non_negative(getattr(self, name), f"fine.{name}")
        for name in ("patch_size", "candidates", "ridge"):
            value = getattr(self, name)
            require(0 < value < math.inf, f"fine.{name} is {value}; it must be above 0.")
        require(
            0 <= self.overlap < self.patch_size,
            f"fine.overlap is {self.overlap}; it must be from 0 to {self.patch_size - 1}, "
            "less than fine.patch_size.",
        )
        require(0 <= self.blank <= 1, f"fine.blank is {self.blank}; it must be from 0 to 1.")
        require_choice("fine.search", self.search, ("both", "photo", "sketch"))
        require_choice("fine.overlap_on", self.overlap_on, ("sketch", "photo"))
        self.solver_options.check("fine.")


PAPER = FineSettings()
