"""Structural similarity (Wang et al. 2004)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.windows import blur_images, require_pair

_SIGMA = 1.5
_WINDOW = 11
MIN_SIDE = _WINDOW


@convert_image_arguments("image", "reference")
def ssim(image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"]) -> Float[Array, " *B"]:
    """Returns the mean SSIM of each pair of images. Differentiable.

    Equals scikit-image's `structural_similarity` with `gaussian_weights=True, sigma=1.5,
    use_sample_covariance=False, data_range=1`.
    """
    require_pair("SSIM", image, reference, MIN_SIDE)
    # Moments about mid-grey lose fewer digits to cancellation than moments about black.
    x, y = jnp.asarray(image) - 0.5, jnp.asarray(reference) - 0.5
    moments = jnp.stack([x, y, x * x + y * y, x * y])
    mean_x, mean_y, squares, product = blur_images(moments, _WINDOW, _SIGMA)
    variances = squares - mean_x**2 - mean_y**2
    covariance = product - mean_x * mean_y
    mean_x, mean_y = mean_x + 0.5, mean_y + 0.5
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return (luminance * structure).mean((-2, -1))


def compute_rgb_ssim(
    image: Float[Array, "*B H W 3"], reference: Float[Array, "*B H W 3"]
) -> Float[Array, " *B"]:
    """Returns the mean SSIM of the channels, as scikit-image does with `channel_axis=-1`."""
    return ssim(jnp.moveaxis(image, -1, 0), jnp.moveaxis(reference, -1, 0)).mean(0)
