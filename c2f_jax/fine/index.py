"""A bank's search layouts, precomputed for reuse across calls."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

from c2f_jax.fine.bank import Bank, grid_for
from c2f_jax.fine.grid import Grid
from c2f_jax.fine.search import build_layout
from c2f_jax.fine.settings import PAPER, FineSettings


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Index:
    """The result of `index_bank`.

    Attributes:
        layouts: The result of `search.build_layout`, by side and channel count. A grey photo is
            compared with a colour bank in grey, and so cannot use that bank's layout.
        checksum: The bank's, with which `refine` rejects the index of another bank.
        geometry: The grid and the search radius of the layouts.
    """

    layouts: dict[str, dict[int, Array | None]]
    checksum: UInt32[Array, " 2"]
    geometry: tuple[Grid, int] = dataclasses.field(metadata={"static": True})


@jax.jit
def index_bank(bank: Bank, settings: FineSettings = PAPER) -> Index:
    """Returns the layouts of `bank` for the searches that `settings` selects."""
    geometry = grid_for(bank, settings), settings.search_radius
    sides = jax.lax.stop_gradient(bank.get_sides())
    layouts = {
        side: {sides[side].shape[-1]: build_layout(sides[side], *geometry)}
        for side in get_searched_sides(settings)
    }
    return Index(layouts, compute_checksum(bank), geometry)


def resolve_layout(
    index: Index | None, side: str, exemplars: Float[Array, "M H W C"], grid: Grid, radius: int
) -> Array | None:
    """Returns the layout of `exemplars` from `index`, or builds it if `index` has none."""
    cached = index.layouts.get(side, {}).get(exemplars.shape[-1]) if index else None
    return build_layout(exemplars, grid, radius) if cached is None else cached


@jax.jit
def compute_checksum(bank: Bank) -> UInt32[Array, " 2"]:
    """Returns hashes of the photos and of the sketches, as integer sums, which are associative."""

    def hash_images(images: Array) -> Array:
        values = jax.lax.stop_gradient(images).astype(jnp.float32).ravel()
        bits = jax.lax.bitcast_convert_type(values, jnp.uint32)
        mixed = (bits ^ bits >> 16) + jnp.arange(len(bits), dtype=jnp.uint32) * 0x2545F491
        mixed *= 0x45D9F3B
        return (mixed ^ mixed >> 15).sum(dtype=jnp.uint32)

    return jnp.stack([hash_images(bank.photos), hash_images(bank.sketches)])


def get_searched_sides(settings: FineSettings) -> list[str]:
    """Returns the sides that `settings.search` selects, in the order of their candidates."""
    return [side for side in ("sketch", "photo") if settings.search in (side, "both")]
