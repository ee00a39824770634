"""Background augmentation: detects a studio portrait's backdrop, and generates replacements."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.image.paper import CLEAN_PAPER_TONE

_SHAPE_COUNT = 24


def detect_backdrop(photo: Float[Array, "H W 3"]) -> Float[Array, "H W 1"]:
    """Returns a soft mask that is 1 on `photo`'s plain backdrop and 0 on the person.

    A backdrop pixel has the colour of the top corners, as do all pixels between it and the top,
    left or right edge. The second condition excludes the whites of the eyes before a white wall.
    """
    colour = jnp.median(_crop_top_corners(photo), axis=(0, 1))
    difference = photo - colour
    brightness = difference.mean(-1, keepdims=True)
    hue = jnp.linalg.norm(difference - brightness, axis=-1, keepdims=True)
    # A coloured backdrop is identified by its hue, and may be lit unevenly. A white one has no hue.
    tolerance = 0.1 + jnp.ptp(colour)
    similarity = jnp.clip(2 - 2 * jnp.hypot(hue / (0.5 * tolerance), brightness / tolerance), 0, 1)
    scans = ((0, False), (1, False), (1, True))
    mask = jnp.stack([jax.lax.cummin(similarity, axis, reverse) for axis, reverse in scans]).max(0)
    # Dilating by 2 pixels removes the colour fringe, from which a model could learn the outline.
    return jax.lax.reduce_window(mask, 0.0, jax.lax.max, (5, 5, 1), (1, 1, 1), "SAME")


def measure_whiteness(photo: Float[Array, "*B H W 3"], mask: Float[Array, "*B H W 1"]) -> Array:
    """Returns 1 if `photo` is pure white under `mask`, as a cut-out is, and 0 for a real wall."""
    white = jnp.clip((photo.min(-1, keepdims=True) - 0.94) / 0.03, 0, 1)
    white_fraction = (white * mask).sum((-3, -2, -1)) / (mask.sum((-3, -2, -1)) + 1)
    return jnp.clip((white_fraction - 0.35) / 0.2, 0, 1)


def whiten_paper(sketch: Float[Array, "H W"]) -> Float[Array, "H W"]:
    """Returns `sketch` brightened, by at most 1.3x, until its top corners are clean paper."""
    paper = jnp.quantile(_crop_top_corners(sketch), 0.15)
    return jnp.minimum(sketch * jnp.clip(CLEAN_PAPER_TONE / paper, 1, 1.3), 1)


def generate_clutter(key: Array, height: int, width: int) -> Float[Array, "H W 3"]:
    """Returns a random background of rectangles, ellipses and stripes, with multi-scale noise."""
    keys = iter(jax.random.split(key, 12))

    def sample_uniform(*shape: int, low: float = 0, high: float = 1) -> Array:
        return jax.random.uniform(next(keys), shape, minval=low, maxval=high)

    y, x = jnp.mgrid[:height, :width] / max(height, width)
    per_shape = (_SHAPE_COUNT, 1, 1)
    index = jnp.arange(_SHAPE_COUNT).reshape(per_shape)
    # Half of the edges are vertical or horizontal, as they are indoors.
    angle = jnp.maximum(sample_uniform(*per_shape, low=-jnp.pi, high=jnp.pi), 0)
    centre_y, centre_x = sample_uniform(2, *per_shape)
    axial = (y - centre_y) * jnp.cos(angle) + (x - centre_x) * jnp.sin(angle)
    lateral = (x - centre_x) * jnp.cos(angle) - (y - centre_y) * jnp.sin(angle)
    inverse_radii = jnp.exp(sample_uniform(2, *per_shape, low=0.3, high=4))
    u, v = jnp.abs(axial) * inverse_radii[0], jnp.abs(lateral) * inverse_radii[1]
    inside = jnp.where(index % 6 < 2, u * u + v * v, jnp.maximum(u, v)) < 1
    stripes = lateral * sample_uniform(*per_shape, low=6, high=40)
    inside &= (index % 6 != 5) | (stripes - jnp.floor(stripes) < 0.5)
    is_visible = index < sample_uniform(low=-0.2, high=1.3) * _SHAPE_COUNT
    top_index = jnp.where(inside & is_visible, index + 1.0, 0).max(0).astype(int)

    saturation, contrast, roughness = sample_uniform(3)
    palette = sample_uniform(_SHAPE_COUNT + 1, 1)
    palette += saturation * sample_uniform(_SHAPE_COUNT + 1, 3, low=-0.4, high=0.4)
    scene = palette[0] + jnp.sqrt(contrast) * (palette[top_index] - palette[0])
    for grid_size in (4, 16, 64):
        scene += 0.12 * roughness**2 * sample_smooth_noise(next(keys), height, width, grid_size)
    return jnp.clip(scene, 0, 1)


def sample_smooth_noise(key: Array, height: int, width: int, grid_size: int) -> Array:
    """Returns [H, W, 1] Gaussian noise upsampled from a `grid_size` x `grid_size` grid."""
    noise = jax.random.normal(key, (grid_size, grid_size, 1))
    return jax.image.resize(noise, (height, width, 1), "cubic")


def _crop_top_corners(image: Array) -> Array:
    """Returns the two regions near the top corners that a portrait's head does not cover."""
    height, width = image.shape[:2]
    rows, columns = slice(height // 12, height // 6 + 1), max(width // 12, 1)
    return jnp.concatenate([image[rows, :columns], image[rows, -columns:]])
