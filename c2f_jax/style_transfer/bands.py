"""A sketch's frequency bands (grain, strokes and shading), and the features computed from them."""

import einops
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.nn.convolution import upsample_2x
from c2f_jax.nn.layers import crop_like

Images = Float[Array, "B H W"]
Contrast = Float[Array, "B h w 3"]

CELL_SIZE = 4  # The side, in pixels, of the square that one feature vector describes.
BAND_COUNT = 3
_GRAIN_SIGMA, _STROKE_SIGMA = 1.0, 3.5  # pixels, of the blurs that remove each
_CONTRAST_SIGMA = 1.5  # cells
_CONTRAST_EPSILON = 0.03  # Keeps the gain near 1 where both contrasts are negligible.


def blur_images(images: Images, sigma: float) -> Images:
    """Returns a Gaussian blur, whose kernel is renormalised where it extends past the border."""

    def make_matrix(length: int) -> np.ndarray:
        weights = np.exp(-np.square(np.subtract.outer(*[np.arange(length)] * 2) / sigma) / 2)
        weights[weights < 1e-6] = 0  # Subnormal floats are slow to multiply.
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    return make_matrix(images.shape[1]) @ images @ make_matrix(images.shape[2]).T


def split_bands(images: Images) -> Float[Array, "3 B H W"]:
    """Returns the grain, stroke and shading bands, which sum to `images`."""
    smooth, shading = blur_images(images, _GRAIN_SIGMA), blur_images(images, _STROKE_SIGMA)
    return jnp.stack([images - smooth, smooth - shading, shading])


def describe_strokes(ink: Images) -> tuple[Float[Array, "B h w 16"], Float[Array, "B h w 2"]]:
    """Returns each cell's contrast-normalised strokes, and (cos 2t, sin 2t) of their angle t.

    Candidates that agree on both can be mixed without their strokes cancelling.
    """
    smooth = blur_images(ink, 0.8)
    strokes = smooth - blur_images(ink, _STROKE_SIGMA)
    strokes /= jnp.sqrt(blur_images(jnp.square(strokes), 4) + 0.05**2)
    dy, dx = jnp.gradient(smooth, axis=(1, 2))
    structure_tensor = dx**2 - dy**2, 2 * dx * dy, dx**2 + dy**2
    *components, trace = (blur_images(moment, 3) for moment in structure_tensor)
    orientation = jnp.stack([_pool_cells(x / (trace + 1e-4)) for x in components], axis=-1)
    return space_to_depth(strokes[..., None], CELL_SIZE) / CELL_SIZE, orientation


def measure_contrast(bands: Float[Array, "3 B H W"]) -> Contrast:
    """Returns each band's root mean square in each cell."""
    return jnp.sqrt(jnp.stack([_pool_cells(jnp.square(band)) for band in bands], axis=-1) + 1e-5)


def restore_contrast(ink: Images, target: Contrast, exponents: Float[Array, " 3"]) -> Images:
    """Multiplies each band by (`target` / its contrast) ** `exponents`, smoothed and clipped.

    Mixing and decoding both average strokes away. The candidates' contrast survives mixing, so this
    also transfers a style that is bolder or fainter than any in the training data.
    """
    bands = split_bands(ink)
    current, target = (
        blur_images(einops.rearrange(x, "b h w c -> (c b) h w"), _CONTRAST_SIGMA)
        + _CONTRAST_EPSILON
        for x in (measure_contrast(bands), target)
    )
    log_gains = einops.rearrange(jnp.log(target / current), "(c b) h w -> b h w c", c=BAND_COUNT)
    log_gains = crop_like(upsample_2x(upsample_2x(log_gains.clip(-1, 1) * exponents)), ink)
    return (jnp.moveaxis(bands, 0, 3) * jnp.exp(log_gains)).sum(-1)


def space_to_depth(x: Float[Array, "B H W 1"], side: int) -> Float[Array, "B h w side*side"]:
    """Moves each `side` x `side` block of pixels into channels, after padding with zeros."""
    padded = jnp.pad(x[..., 0], [(0, 0), *((0, -length % side) for length in x.shape[1:3])])
    return einops.rearrange(padded, "b (h y) (w x) -> b h w (y x)", y=side, x=side)


def depth_to_space(x: Float[Array, "B h w side*side*C"], side: int) -> Float[Array, "B H W C"]:
    """The inverse of `space_to_depth`, for any number of channels."""
    return einops.rearrange(x, "b h w (y x c) -> b (h y) (w x) c", y=side, x=side)


def _pool_cells(images: Images) -> Float[Array, "B h w"]:
    return space_to_depth(images[..., None], CELL_SIZE).mean(-1)
