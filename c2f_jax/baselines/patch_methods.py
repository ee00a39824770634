"""MRF, MWF, LLE and Bayesian synthesis. None of them uses a generator.

MWF (Zhou et al. 2012) is Eq. 9 without the coarse term, and LLE (Liu et al. 2005) is MWF without
the overlap term, so those two differ from the fine stage only in their settings.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from c2f_jax.baselines.belief import compute_beliefs
from c2f_jax.fine.pipeline import Refinement, solve_patch_qp
from c2f_jax.fine.problem import Problem
from c2f_jax.fine.settings import FineSettings

# Each beta and K maximised its method's SSIM on validation pairs. K is at most 20, which is the
# number of candidates that the fine stage mixes.
_TUNED_SETTINGS: dict[str, dict[str, Any]] = {
    "mrf": {"beta": 3.0, "candidates": 10},
    "mwf": {"beta": 3.0, "candidates": 20},
    "lle": {"beta": 1.0, "candidates": 20, "smoothness": 0.0},
    "bayesian": {"beta": 0.3, "candidates": 20},
}
PATCH_METHODS = tuple(_TUNED_SETTINGS)
BAYESIAN_POOL_FACTOR = 2  # The Bayesian method selects K candidates from this many times K.


def make_method_settings(method: str, fine: FineSettings) -> FineSettings:
    """Returns the tuned settings of `method`, with the patch grid and search radius of `fine`."""
    shared = {name: getattr(fine, name) for name in ("patch_size", "overlap", "search_radius")}
    # Without the coarse term the solver is slower, and a tighter tolerance changes no score.
    return FineSettings(
        alpha=0.0, search="photo", tolerance=1e-3, **shared, **_TUNED_SETTINGS[method]
    )


def solve_mrf(problem: Problem) -> Refinement:
    """Gives each patch its one candidate of least belief (Wang and Tang 2009)."""
    costs = compute_beliefs(problem.build_quadratic()[0])
    weights = jax.nn.one_hot(costs.argmin(-1), costs.shape[-1], dtype=costs.dtype)
    zero = jnp.zeros(())
    return Refinement(problem.reconstruct_image(weights), problem.positions, weights, zero, zero)


def solve_bayesian(problem: Problem) -> Refinement:
    """Solves MWF's QP over the candidates of least belief (Wang et al. 2017)."""
    costs = compute_beliefs(problem.build_quadratic()[0])
    _, selected = jax.lax.top_k(-costs, costs.shape[-1] // BAYESIAN_POOL_FACTOR)
    positions = jnp.take_along_axis(problem.positions, selected[..., None], axis=2)
    return solve_patch_qp(dataclasses.replace(problem, positions=positions))


SOLVERS = {"mrf": solve_mrf, "bayesian": solve_bayesian}
