"""The paper's first stage: a sketch from a photo in six steps (Fig. 2)."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from c2f_jax.errors import require
from c2f_jax.image.conversion import convert_channels, convert_image_arguments

BLUR = 0.04
GAIN = 3.5
MIN_BLUR = 0.005


@convert_image_arguments("photos")
@functools.partial(jax.jit, static_argnames=("blur",))
def express_sketch(
    photos: Float[ArrayLike, "*B H W C"],
    *,
    blur: float = BLUR,
    gain: float = GAIN,
    size: Int[ArrayLike, " 2"] | None = None,
) -> Float[Array, "*B H W"]:
    """Returns the express sketches of `photos`, at their size. Differentiable.

    Args:
        photos: Colour or grayscale, as floats in [0, 1] or uint8.
        blur: The Gaussian's standard deviation, as a fraction of the longer side.
        gain: Multiplies the difference image, and so darkens the strokes.
        size: The true height and width, if `photos` are canvases.
    """
    photos = jnp.asarray(photos)
    require(
        photos.ndim >= 3 and photos.shape[-1] in (1, 3),
        f"expected photos of shape [..., H, W, 3] or [..., H, W, 1]; got {photos.shape}.",
    )
    require(MIN_BLUR <= blur <= 1, f"expected blur in [{MIN_BLUR}, 1]; got {blur}.")
    planes = jnp.moveaxis(photos, -1, -3).astype(jnp.float32)
    difference = jnp.clip(gain * (_blur_images(planes, blur, size) - planes), 0, 1)
    # On light skin the product cancels the negative, so only dark regions keep their strokes.
    sketch = (1 - difference) + difference * planes
    return convert_channels(jnp.moveaxis(sketch, -3, -1), 1)[..., 0]


def _blur_images(images: Float[Array, "*B H W"], blur: float, size: ArrayLike | None) -> Array:
    """Equals a Gaussian filter with mirrored edges and a sigma of `blur` times the longer side.

    The DCT diagonalizes that filter, and the number of frequencies that it passes depends only on
    `blur`. So the cost per pixel does not grow with sigma.
    """
    height, width = images.shape[-2:] if size is None else jnp.asarray(size)
    sigma = blur * jnp.maximum(height, width)
    count = math.ceil(5 / (math.pi * blur))  # The next frequency would be scaled by exp(-12.5).
    rows = _make_blur_factor(images.shape[-2], height, sigma, count)
    columns = _make_blur_factor(images.shape[-1], width, sigma, count)
    matmul = functools.partial(jnp.matmul, precision="highest")
    spectrum = matmul(rows.T, matmul(images, columns))
    return matmul(matmul(rows, spectrum), columns.T)


def _make_blur_factor(padded_length: int, length: ArrayLike, sigma: Array, count: int) -> Array:
    """Returns A, [padded_length, count], such that `A @ A.T` blurs the first `length` samples."""
    index, order = jnp.arange(padded_length)[:, None], jnp.arange(count)
    frequency = jnp.pi * order / length
    norm = jnp.sqrt(jnp.where(order == 0, 1, 2) / length)
    cosines = norm * jnp.exp(-((sigma * frequency / 2) ** 2)) * jnp.cos((index + 0.5) * frequency)
    return jnp.where((index < length) & (order < length), cosines, 0)
