"""Validation of the fine stage's arguments.

A bad shape or concrete value raises `InputError`. A traced value cannot raise, so its check returns
a traced boolean, and `refine` returns NaN if any is false.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from c2f_jax.errors import require, require_choice
from c2f_jax.fine.bank import Bank, as_features
from c2f_jax.fine.grid import Grid
from c2f_jax.fine.index import Index, compute_checksum
from c2f_jax.fine.patches import Guide
from c2f_jax.fine.terms import Term
from c2f_jax.image.conversion import as_float
from c2f_jax.runtime.concrete import is_traced, require_non_negative

IsValid = Bool[Array, ""] | bool
Shape = tuple[int, ...]


def validate_images(photo: ArrayLike, coarse: ArrayLike, bank: Bank) -> tuple[Any, Any, Shape]:
    """Returns `photo` and `coarse` as floats, and their batch shape, which is () for one image."""
    require(
        bank.photos.ndim == 4
        and bank.photos.shape[:3] == bank.sketches.shape[:3]
        and (bank.features or bank.photos.shape[3] in (1, 3)),
        f"the bank's photos have shape {bank.photos.shape} and its sketches "
        f"{bank.sketches.shape}; build it with Bank.from_images or Bank.from_features.",
    )
    convert = as_features if bank.features else as_float
    photo, coarse = convert(photo, "photo"), convert(coarse, "coarse")
    sketch_shape, channels = bank.sketches.shape[1:], bank.photos.shape[-1]
    batch_shape = coarse.shape[: -len(sketch_shape)]
    require(
        len(batch_shape) <= 1 and coarse.shape == batch_shape + sketch_shape,
        f"coarse has shape {coarse.shape}; expected {sketch_shape} like the bank's sketches, or a "
        "batch of that.",
    )
    suffixes = [(channels,)] + [()] * (channels == 1) if bank.features else [(), (1,), (3,)]
    shapes = [batch_shape + sketch_shape[:2] + suffix for suffix in suffixes]
    require(
        photo.shape in shapes,
        f"photo has shape {photo.shape}; expected {' or '.join(map(str, shapes))}, like coarse.",
    )
    return photo, coarse, batch_shape


def validate_guides(
    guides: Mapping[str, tuple[ArrayLike, ArrayLike]], bank: Bank, batch_shape: Shape
) -> dict[str, Guide]:
    """Returns each (target, exemplars) pair of `guides` as a `Guide` of floats."""
    validated, bank_shape = {}, bank.sketches.shape[:3]
    for name, pair in guides.items():
        require(
            name not in ("sketch", "photo") and isinstance(pair, tuple | list) and len(pair) == 2,
            f"guides[{name!r}] must be a pair (target, exemplars), not named sketch or photo.",
        )
        target, exemplars = (jnp.asarray(as_features(x, f"guides[{name!r}]")) for x in pair)
        require(
            exemplars.shape[:-1] == bank_shape
            and target.shape == batch_shape + exemplars.shape[1:],
            f"guides[{name!r}] has shapes {target.shape} and {exemplars.shape}; expected "
            f"{batch_shape + bank_shape[1:]} and {bank_shape}, each plus the same channel axis.",
        )
        validated[name] = Guide(target, exemplars)
    return validated


def check_terms(terms: Sequence[Term], guides: Mapping[str, Guide], grid: Grid) -> list[IsValid]:
    """Checks that each term's `on` names a side or a guide, and its `weight` is non-negative."""
    require(
        isinstance(terms, list | tuple) and bool(terms) and all(isinstance(t, Term) for t in terms),
        "terms must be a list of one or more of Fit, Overlap, Cost or other subclasses of Term.",
    )
    for term in terms:
        name = type(term).__name__
        require_choice(f"{name}.on", term.on, ("sketch", "photo", *guides))
        grid.check_map(term.weight, f"{name}.weight")
        require_non_negative(term.weight, f"{name}.weight")
    return [jnp.min(term.weight) >= 0 for term in terms if is_traced(term.weight)]


def check_candidates(candidates: Any, bank_size: int, grid: Grid, batch_shape: Shape) -> IsValid:
    """Checks that each candidate is a patch inside one of `bank_size` exemplars."""
    require(
        (shape := candidates.shape)[:-4] in ((), batch_shape)
        and shape[-4:-2] + shape[-1:] == (*grid.shape, 3)
        and shape[-2] > 0
        and np.issubdtype(candidates.dtype, np.integer),
        f"candidates has shape {shape} and dtype {candidates.dtype}; expected integers of shape "
        f"[{grid.shape[0]}, {grid.shape[1]}, K, 3], as `refine_in_detail` returns.",
    )
    maxima = [bank_size - 1, int(grid.rows.starts[-1]), int(grid.columns.starts[-1])]
    return _require_if_concrete(
        ((candidates >= 0) & (candidates <= np.array(maxima))).all(),
        f"candidates is out of range; expected (exemplar, top, left) from [0, 0, 0] to {maxima}.",
    )


def check_allowed(allowed: Any, bank_size: int, batch_shape: Shape) -> IsValid:
    """Checks that the mask `allowed` keeps at least one exemplar for each image."""
    message = f"allowed must be {bank_size} booleans for each image, and at least one must be true."
    shapes = (bank_size,), (*batch_shape, bank_size)
    require(allowed.shape in shapes and allowed.dtype == bool, message)
    return _require_if_concrete(allowed.any(-1).all(), message)


def check_index(index: Index, bank: Bank, grid: Grid, radius: int) -> IsValid:
    """Checks that `index` was built for this `bank`, `grid` and `radius`."""
    message = "the index was built for another bank or other settings; call index_bank again."
    require(isinstance(index, Index) and index.geometry == (grid, radius), message)
    if is_traced(index, bank):
        return (compute_checksum(bank) == index.checksum).all()
    with jax.ensure_compile_time_eval():  # Inside `jit`, even constants would be traced.
        return _require_if_concrete(np.array_equal(compute_checksum(bank), index.checksum), message)


def as_numpy_if_concrete(values: ArrayLike) -> Any:
    """Returns `values` as a NumPy array, on which a check can raise inside `jit`, unless traced."""
    return values if is_traced(values) else np.asarray(values)


def _require_if_concrete(condition: Any, message: str) -> IsValid:
    if is_traced(condition):
        return condition
    require(bool(condition), message)
    return True
