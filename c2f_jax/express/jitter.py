"""The paper's second stage: displacing the boundaries between the regions of a face (Fig. 6)."""

import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from c2f_jax.errors import require
from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.windows import require_grey

# Positions in an aligned face, as fractions of its height and of its width.
ROW_BOUNDARIES = {"hairline": 0.26, "eyes": 0.5, "nose": 0.68, "chin": 0.86}
COLUMN_BOUNDARIES = {"left": 0.25, "middle": 0.5, "right": 0.75}
BOUNDARIES = (*ROW_BOUNDARIES, *COLUMN_BOUNDARIES)


def compute_default_d(size: tuple[int, int]) -> int:
    """Returns the displacement scale for `size` (height, width): 5 at (250, 200), and pro rata."""
    return max(round(min(size[0] / 250, size[1] / 200) * 5), 2)


@functools.lru_cache(maxsize=64)
def compute_max_d(size: tuple[int, int]) -> int:
    """Returns the largest d that leaves every region a pixel wide, so the warp cannot fold."""
    min_width = min(
        np.diff([0, *fractions.values(), 1]).min() * (length - 1)
        for fractions, length in zip((ROW_BOUNDARIES, COLUMN_BOUNDARIES), size, strict=True)
    )
    return int((min_width - 1) // 2) + 1


def draw_displacements(
    size: tuple[int, int], d: int, *, seed: int = 0, name: str = "", variant: int = 0
) -> Int[np.ndarray, " boundaries"]:
    """Samples p = sign(Rn) fix(d Ru) for each of `BOUNDARIES`, as a pure function of the arguments.

    Raises `InputError` unless `2 <= d <= compute_max_d(size)`.
    """
    require(d >= 2, f"expected d >= 2; got {d}.")
    max_d = compute_max_d(tuple(size))
    fix_hint = f"use d <= {max_d}" if max_d >= 2 else "use a larger image"
    require(d <= max_d, f"d = {d} could fold a {size[1]}x{size[0]} image; {fix_hint}.")
    digest = hashlib.sha256(ascii((int(seed), name, int(variant))).encode()).digest()
    rng = np.random.default_rng(int.from_bytes(digest))
    normal, uniform = rng.standard_normal(len(BOUNDARIES)), rng.random(len(BOUNDARIES))
    return (np.sign(normal) * np.trunc(d * uniform)).astype(np.int32)


@convert_image_arguments("sketches")
@jax.jit
def jitter(
    sketches: Float[ArrayLike, "*B H W"],
    displacements: Float[ArrayLike, "*B boundaries"],
    *,
    size: Int[ArrayLike, " 2"] | None = None,
) -> Float[Array, "*B H W"]:
    """Displaces each boundary, and stretches the regions between them linearly.

    Equals a bilinear warp in which the image's edges are fixed.

    Args:
        sketches: Grayscale floats. Their batch axes broadcast against those of `displacements`.
        displacements: Pixels down or right for each of `BOUNDARIES`; see `draw_displacements`.
        size: The true height and width, if `sketches` are canvases.
    """
    sketches, displacements = jnp.asarray(sketches), jnp.asarray(displacements)
    require(
        sketches.ndim >= 2 and displacements.shape[-1:] == (len(BOUNDARIES),),
        f"expected sketches [..., H, W] and displacements [..., {len(BOUNDARIES)}]; got "
        f"{sketches.shape} and {displacements.shape}.",
    )
    require_grey("jitter", sketches.shape)
    height, width = sketches.shape[-2:] if size is None else jnp.asarray(size)

    def warp_sketch(sketch: Array, shifts: Array) -> Array:
        sketch = _warp_rows(sketch, ROW_BOUNDARIES, shifts[: len(ROW_BOUNDARIES)], height)
        return _warp_rows(sketch.T, COLUMN_BOUNDARIES, shifts[len(ROW_BOUNDARIES) :], width).T

    return jnp.vectorize(warp_sketch, signature="(h,w),(p)->(h,w)")(sketches, displacements)


def _warp_rows(image: Array, positions: dict[str, float], shifts: Array, size: ArrayLike) -> Array:
    last_row, rows = jnp.asarray(size) - 1, jnp.arange(len(image))
    knots = jnp.array([0, *positions.values(), 1]) * last_row
    shifts = jnp.pad(shifts.astype(jnp.float32), 1)
    source = rows - jnp.interp(rows, knots + shifts, shifts)
    floor = jnp.floor(source)
    above, below = (image[jnp.clip(floor.astype(int) + step, 0, last_row)] for step in (0, 1))
    return above + (source - floor)[:, None] * (below - above)
