"""Visual information fidelity in the wavelet domain (Sheikh and Bovik 2006): the paper's VIF."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.pyramid import compute_steerable_bands
from c2f_jax.metrics.vifp import split_variance
from c2f_jax.metrics.windows import require_pair, subtract_maximum, sum_windows

# The minimum for a steerable pyramid of four levels.
MIN_SIDE = 72

_WINDOW_SIZES = (17, 9, 5, 3)
_BLOCK = 3
_VISUAL_NOISE = 0.4
_EPSILON = 1e-8


@convert_image_arguments("image", "reference")
def vif(image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"]) -> Float[Array, " *B"]:
    """Returns the fraction of the information in `reference` that `image` preserves.

    Follows the authors' `vifvec`: two orientations at four scales, each modelled as a Gaussian
    scale mixture of 3x3 blocks. It is not symmetric. Differentiable.
    """
    require_pair("VIF", image, reference, MIN_SIDE)
    pair = (subtract_maximum(jnp.asarray(x)) for x in (image, reference))
    image_bands, reference_bands = (compute_steerable_bands(x, len(_WINDOW_SIZES)) for x in pair)
    preserved, total = jnp.asarray(_EPSILON), jnp.asarray(_EPSILON)
    for x, y, window in zip(image_bands, reference_bands, _WINDOW_SIZES, strict=True):
        rows, columns = (length // _BLOCK * _BLOCK for length in x.shape[-2:])
        x, y = x[..., :rows, :columns], y[..., :rows, :columns]
        # Blocks whose window would cross the edge are excluded.
        margin = -(-(window // 2) // _BLOCK)
        signal = _compute_signal_variances(y)[..., margin:-margin, margin:-margin]
        gain_to_noise = _compute_gain_to_noise(x, y, window, margin)[..., None, :, :]
        preserved += jnp.log1p(signal * gain_to_noise).sum((-4, -3, -2, -1))
        total += jnp.log1p(signal / _VISUAL_NOISE).sum((-4, -3, -2, -1))
    return preserved / total


def _compute_signal_variances(band: Float[Array, "*B H W"]) -> Float[Array, "*B 9 H/3 W/3"]:
    """Returns each block's variance along each principal axis: its scale times the eigenvalue."""
    *batch, height, width = band.shape
    rows, columns = height - _BLOCK + 1, width - _BLOCK + 1
    offsets = itertools.product(range(_BLOCK), repeat=2)
    patches = jnp.stack([band[..., y : y + rows, x : x + columns] for y, x in offsets], axis=-3)
    centred = (patches - patches.mean((-2, -1), keepdims=True)).reshape(*batch, _BLOCK**2, -1)
    covariance = jnp.einsum("...in,...jn->...ij", centred, centred, precision="highest")
    values, vectors = _factorize_covariance(covariance / centred.shape[-1])
    # Stripes and blank paper have a singular covariance, so this is a pseudo-inverse.
    is_nonzero = values > jnp.maximum(1e-6 * values[..., -1:], _EPSILON)
    values = jnp.where(is_nonzero, values, 0)[..., None, None]
    blocks = patches[..., ::_BLOCK, ::_BLOCK]
    projections = jnp.einsum("...ij,...iyx->...jyx", vectors, blocks, precision="highest")
    # XLA fuses a sum of separate terms, but not a reduction over this axis.
    first, *rest = jnp.unstack(projections**2 / jnp.where(values > 0, values, jnp.inf), axis=-3)
    return sum(rest, first)[..., None, :, :] * values / _BLOCK**2


@jax.custom_jvp
def _factorize_covariance(covariance: Float[Array, "*B N N"]) -> tuple[Array, ...]:
    """Equals `jnp.linalg.eigh`, but has a finite derivative where eigenvalues repeat."""
    return tuple(jnp.linalg.eigh(covariance))


@_factorize_covariance.defjvp
def _compute_eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    values, vectors = _factorize_covariance(*primals)
    rotated = jnp.einsum(
        "...ki,...kl,...lj->...ij", vectors, *tangents, vectors, precision="highest"
    )
    gaps = values[..., None, :] - values[..., None]
    # Rotations within an eigenspace are arbitrary, so they are set to 0.
    rotation = rotated / jnp.where(jnp.abs(gaps) > _EPSILON, gaps, jnp.inf)
    vector_tangents = jnp.matmul(vectors, rotation, precision="highest")
    return (values, vectors), (jnp.linalg.diagonal(rotated), vector_tangents)


def _compute_gain_to_noise(x: Array, y: Array, window: int, margin: int) -> Array:
    """Returns gain^2 / noise variance from `y` to `x`, in a window around each inner block."""
    edge = margin * _BLOCK + _BLOCK // 2 - window // 2
    x, y = (z[..., edge : z.shape[-2] - edge, edge : z.shape[-1] - edge] for z in (x, y))
    mean_x, mean_y, xx, yy, xy = (
        sum_windows(z, [1 / window] * window, _BLOCK) for z in (x, y, x * x, y * y, x * y)
    )
    variance = yy - mean_y**2
    explained, residual = split_variance(xx - mean_x**2, variance, xy - mean_x * mean_y)
    return explained / jnp.maximum(variance, _EPSILON) / (residual + _VISUAL_NOISE)
