"""The fine stage's public functions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from c2f_jax.errors import require
from c2f_jax.fine import checks
from c2f_jax.fine.bank import Bank, as_features, grid_for
from c2f_jax.fine.grid import Grid
from c2f_jax.fine.index import Index
from c2f_jax.fine.patches import Guide
from c2f_jax.fine.pipeline import Refinement, search_and_solve, solve_patch_qp
from c2f_jax.fine.search import build_layout, find_positions
from c2f_jax.fine.settings import PAPER, FineSettings
from c2f_jax.fine.terms import Term, paper_terms
from c2f_jax.qp.layer import warn_if_unsolved
from c2f_jax.runtime.batching import run_batched
from c2f_jax.runtime.concrete import is_traced, is_tracing
from c2f_jax.runtime.cpu import compile_wide, is_cpu


def refine(
    photo: ArrayLike,
    coarse: ArrayLike,
    bank: Bank,
    settings: FineSettings = PAPER,
    **options: Any,
) -> Float[Array, "*image"]:
    """Reconstructs a coarse sketch from the bank's patches (Zhang et al. 2018).

    Pure: it works under `jit` and `vmap`, and has derivatives of every order in both modes. They
    hold the candidates fixed.

    Args:
        photo: [H, W] or [H, W, 3], or a batch of either. If only one of the photo and the bank is
            in colour, both are compared in grey. With a feature bank, it has the bank's channels.
        coarse: Shaped like one of the bank's sketches, or a batch of that.
        bank: Exemplars of the same height and width.
        settings: The paper's by default.
        **options: `terms`, `guides`, `candidates`, `allowed` and `index`, as `refine_in_detail`
            describes.

    Returns:
        The fine sketch, shaped like `coarse`.

    Warns:
        ConvergenceWarning: If the solver does not converge. Under `jit`, read the residual that
            `refine_in_detail` returns instead.
    """
    result = refine_in_detail(photo, coarse, bank, settings, **options)
    if not is_traced(result.residual):
        warn_if_unsolved(result.residual, settings.tolerance, "fine.")
    return result.sketch


def refine_in_detail(
    photo: ArrayLike,
    coarse: ArrayLike,
    bank: Bank,
    settings: FineSettings = PAPER,
    *,
    terms: Sequence[Term] | None = None,
    guides: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None,
    candidates: ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    index: Index | None = None,
) -> Refinement:
    """As `refine`, and also returns the candidates, the weights and the solver's residual.

    Args:
        photo: As for `refine`.
        coarse: As for `refine`.
        bank: As for `refine`.
        settings: As for `refine`.
        terms: The energy. By default it is `paper_terms(settings)`.
        guides: Further images for terms to compare, by name. Each is a pair of finite floats: the
            target's [H, W, C], or a batch of that, and the exemplars' [M, H, W, C].
        candidates: [I, J, K, 3] positions to use instead of searching, as in `Refinement`.
        allowed: [M] or [B, M] booleans. The search skips exemplars marked False.
        index: `index_bank(bank, settings)`, to avoid rebuilding the search layout on every call.

    Raises:
        InputError: For a bad shape or value. Traced values cannot raise, so a negative weight, a
            candidate out of range, an empty mask or another bank's index then returns NaN.
    """
    settings.check_values()
    photo, coarse, batch_shape = checks.validate_images(photo, coarse, bank)
    grid, bank_size = grid_for(bank, settings), len(bank.sketches)
    guides = checks.validate_guides(guides or {}, bank, batch_shape)
    terms = paper_terms(settings) if terms is None else terms
    validity = checks.check_terms(terms, guides, grid)
    require(
        candidates is None or allowed is None,
        "allowed restricts the search, which candidates replaces; pass allowed to find_candidates.",
    )
    if candidates is not None:
        positions = checks.as_numpy_if_concrete(candidates)
        validity.append(checks.check_candidates(positions, bank_size, grid, batch_shape))
        candidates = jnp.broadcast_to(positions, batch_shape + positions.shape[-4:]).astype("int32")
    if allowed is not None:
        mask = checks.as_numpy_if_concrete(allowed)
        validity.append(checks.check_allowed(mask, bank_size, batch_shape))
        allowed = jnp.broadcast_to(mask, (*batch_shape, bank_size))
    if index is not None:
        validity.append(checks.check_index(index, bank, grid, settings.search_radius))

    targets, exemplars = ({name: pair[i] for name, pair in guides.items()} for i in (0, 1))
    shared = (bank, settings, index, tuple(terms), exemplars)
    images = (photo, coarse, candidates, allowed, targets)
    if is_tracing() or not is_cpu():
        result = _refine_images(shared, images)
    elif batch_shape:
        result = jax.device_put(run_batched(_refine_images, shared, images))
    else:
        result = compile_wide(_refine_images)(shared, images)
    if not is_traced(validity):
        return result
    # Multiplying by NaN, unlike `jnp.where`, makes the derivatives NaN too.
    factor = jnp.where(functools.reduce(jnp.logical_and, validity), 1, jnp.nan)
    floats = ("sketch", "weights", "residual")
    return result._replace(**{name: factor * getattr(result, name) for name in floats})


def _refine_images(shared: Any, images: Any) -> Refinement:
    bank, settings, index, terms, exemplars = shared
    photo, coarse, candidates, allowed, targets = images
    guides = {name: Guide(targets[name], exemplars[name]) for name in targets}
    return search_and_solve(
        solve_patch_qp, photo, coarse, bank, settings, candidates, allowed, index, terms, guides
    )


def find_candidates(
    query: ArrayLike,
    exemplars: ArrayLike,
    settings: FineSettings = PAPER,
    *,
    allowed: ArrayLike | None = None,
) -> Int[Array, "I J K 3"]:
    """Searches arbitrary per-pixel features, and returns positions for `refine`'s `candidates`.

    Args:
        query: [H, W, C] finite floats. `uint8` and `uint16` are images, and are scaled to [0, 1].
        exemplars: [M, H, W, C], of the same kinds.
        settings: Supplies the patch grid, the search radius and K.
        allowed: [M] booleans. Exemplars marked False are skipped. If a traced mask leaves none,
            the candidates are out of range, and `refine` returns NaN for them.
    """
    settings.check_values()
    query, exemplars = as_features(query, "the query"), as_features(exemplars, "the exemplars")
    require(
        query.ndim == 3 and query.shape == exemplars.shape[1:] and exemplars.size > 0,
        f"the query has shape {query.shape} and the exemplars {exemplars.shape}; expected "
        "[H, W, C] and [M, H, W, C].",
    )
    is_valid: checks.IsValid = True
    if allowed is not None:
        allowed = checks.as_numpy_if_concrete(allowed)
        is_valid = checks.check_allowed(allowed, len(exemplars), ())
    return jnp.where(is_valid, _search_features(query, exemplars, settings, allowed), -1)


@jax.jit
def _search_features(query: Array, exemplars: Array, settings: FineSettings, allowed: Any) -> Array:
    grid = Grid.from_shape(query.shape, settings.patch_size, settings.overlap)
    dtype, radius = jnp.result_type(query, exemplars), settings.search_radius
    query, exemplars = (jax.lax.stop_gradient(x).astype(dtype) for x in (query, exemplars))
    layout = build_layout(exemplars, grid, radius)
    return find_positions(query, exemplars, layout, grid, radius, settings.candidates, allowed)
