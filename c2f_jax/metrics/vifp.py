"""Visual information fidelity in the pixel domain (Sheikh and Bovik 2006)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.windows import blur_images, require_pair, subtract_maximum

MIN_SIDE = 41

_WINDOW_SIZES = (17, 9, 5, 3)
_VISUAL_NOISE = 2.0
_EPSILON = 1e-8


@convert_image_arguments("image", "reference")
def vifp(image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"]) -> Float[Array, " *B"]:
    """Returns the fraction of the information in `reference` that `image` preserves.

    Equals `piq.vif_p`. It is not symmetric, nor comparable with the wavelet-domain `vif`.
    Differentiable.
    """
    require_pair("VIFP", image, reference, MIN_SIDE)
    x, y = subtract_maximum(jnp.asarray(image)), subtract_maximum(jnp.asarray(reference))
    preserved, total = jnp.asarray(_EPSILON), jnp.asarray(_EPSILON)
    for scale, size in enumerate(_WINDOW_SIZES):
        if scale:
            x, y = (blur_images(z, size, size / 5, stride=2) for z in (x, y))
        moments = (x, y, x * x, y * y, x * y)
        mean_x, mean_y, xx, yy, xy = (blur_images(z, size, size / 5) for z in moments)
        variance = jnp.maximum(yy - mean_y**2, 0)
        explained, residual = split_variance(xx - mean_x**2, variance, xy - mean_x * mean_y)
        preserved += jnp.log1p(explained / (residual + _VISUAL_NOISE)).sum((-2, -1))
        total += jnp.log1p(variance / _VISUAL_NOISE).sum((-2, -1))
    return preserved / total


def split_variance(variance: Array, reference_variance: Array, covariance: Array) -> list[Array]:
    """Returns the part of `variance` that the reference explains, and the residual.

    This is VIF's distortion channel: image = gain x reference + noise, with no negative gain.
    """
    variance = jnp.maximum(variance, 0)
    explained = jnp.maximum(covariance, 0) ** 2 / jnp.maximum(reference_variance, _EPSILON)
    # The bound holds in exact arithmetic, and rounding can break it where an image is constant.
    explained = jnp.where(reference_variance > _EPSILON, jnp.minimum(explained, variance), 0)
    return [explained, variance - explained]
