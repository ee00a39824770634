"""The peak of the phase correlation function, which falls sharply when local geometry differs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.windows import require_pair
from c2f_jax.runtime.batching import map_batch


@convert_image_arguments("image", "reference")
@jax.jit
def phase_correlation_peak(
    image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"]
) -> Float[Array, " *B"]:
    """Returns the maximum of the inverse transform of each pair's unit-magnitude cross spectrum.

    It is 1 for a textured image and any circular shift of it, and near 0 for unrelated images. A
    frequency whose amplitude is 0 in either image contributes 0. Differentiable.
    """
    require_pair("phase correlation", image, reference, 1)
    pairs = [x.reshape(-1, *x.shape[-2:]) for x in (image, reference)]
    return map_batch(lambda pair: _compute_peak(*pair), pairs).reshape(image.shape[:-2])


def _compute_peak(image: Float[Array, "H W"], reference: Float[Array, "H W"]) -> Array:
    cross = jnp.fft.rfft2(image) * jnp.fft.rfft2(reference).conj()
    phase = cross * jax.lax.rsqrt(cross.real**2 + cross.imag**2 + 1e-20)
    return jnp.fft.irfft2(phase, image.shape).max()
