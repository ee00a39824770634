"""Feature similarity (Zhang et al. 2011), on Kovesi's phase congruency."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.windows import require_pair, subtract_maximum

MIN_SIDE = 8

_WAVELENGTHS = (6, 12, 24, 48)
_ORIENTATION_COUNT = 4
_EPSILON = 1e-7
_YIQ = np.float32([[0.299, 0.587, 0.114], [0.5959, -0.2746, -0.3213], [0.2115, -0.5227, 0.3112]])


@convert_image_arguments("image", "reference")
def fsim(image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"]) -> Float[Array, " *B"]:
    """Returns the similarity of phase congruency and gradient, weighted by the larger congruency.

    Equals `piq.fsim` with `chromatic=False`, except on a constant image, whose congruency is 0
    here and rounding error in piq. Differentiable.
    """
    require_pair("FSIM", image, reference, MIN_SIDE)
    return _compute_fsim(_downsample_images(image), _downsample_images(reference), 1)


@convert_image_arguments("image", "reference")
def compute_rgb_fsim(
    image: Float[Array, "*B H W 3"], reference: Float[Array, "*B H W 3"]
) -> Float[Array, " *B"]:
    """Returns the authors' FSIMc, which also compares the I and Q channels."""
    require_pair("FSIM", image[..., 0], reference[..., 0], MIN_SIDE)
    x, y = (
        _downsample_images(jnp.einsum("pc,...c->p...", _YIQ, rgb, precision="highest"))
        for rgb in (image, reference)
    )
    chroma = _compute_similarity(255 * x[1:], 255 * y[1:], 200).prod(0)
    is_zero = chroma == 0  # The power's derivative is infinite there.
    chroma = jnp.where(is_zero, 0, jnp.abs(jnp.where(is_zero, 1, chroma)) ** 0.03)
    return _compute_fsim(x[0], y[0], chroma)


def _compute_fsim(x: Array, y: Array, chroma: Array | float) -> Array:
    phase_x, phase_y = _compute_phase_congruency(x), _compute_phase_congruency(y)
    similarity = _compute_similarity(phase_x, phase_y, 0.85)
    similarity *= _compute_similarity(_compute_gradient_norm(x), _compute_gradient_norm(y), 160)
    weight = jnp.maximum(phase_x, phase_y) + _EPSILON
    return (similarity * chroma * weight).sum((-2, -1)) / weight.sum((-2, -1))


@jax.custom_jvp
def compute_median(values: Float[Array, "*B N"]) -> Float[Array, " *B"]:
    """Returns the lower median of non-negative float32 values: `sort(values)[(N - 1) // 2]`.

    Such floats are ordered as their bits are, so this is a binary search on the bit pattern.
    On a CPU that is many times faster than XLA's sort.
    """
    bits = jax.lax.bitcast_convert_type(values, jnp.int32)

    def set_next_bit(step: Array, prefix: Array) -> Array:
        candidate = prefix | (1 << (30 - step)).astype(jnp.int32)
        rank = (bits < candidate[..., None]).sum(-1, dtype=jnp.float32)
        return jnp.where(rank <= (values.shape[-1] - 1) // 2, candidate, prefix)

    prefix = jax.lax.fori_loop(0, 31, set_next_bit, jnp.zeros(values.shape[:-1], jnp.int32))
    return jax.lax.bitcast_convert_type(prefix, jnp.float32)


@compute_median.defjvp
def _compute_median_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """A bitcast has no derivative. This is the median element's tangent, averaged over ties."""
    median = compute_median(*primals)
    mask = primals[0] == median[..., None]
    return median, jnp.where(mask, tangents[0], 0).sum(-1) / mask.sum(-1, dtype=median.dtype)


def _compute_sqrt(x: Array) -> Array:
    """Equals `jnp.sqrt`, but with a derivative of 0 at 0: a subgradient of a vector's norm."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def _downsample_images(images: Array) -> Array:
    """Returns block means, with a block size that brings the shorter side near 256 pixels."""
    *batch, height, width = images.shape
    block = max(1, round(min(height, width) / 256))
    rows, columns = height // block, width // block
    cropped = jnp.asarray(images[..., : rows * block, : columns * block], jnp.float32)
    return cropped.reshape(*batch, rows, block, columns, block).mean((-3, -1))


def _compute_similarity(x: Array, y: Array, constant: float) -> Array:
    return (2 * x * y + constant) / (x * x + y * y + constant)


def _compute_gradient_norm(images: Array) -> Array:
    """Returns the magnitude of the Scharr gradient in grey levels, with zero padding."""
    padded = jnp.pad(images * (255 / 16), [(0, 0)] * (images.ndim - 2) + [(1, 1), (1, 1)])
    dx = padded[..., 2:] - padded[..., :-2]
    dy = padded[..., 2:, :] - padded[..., :-2, :]
    dx = 3 * (dx[..., :-2, :] + dx[..., 2:, :]) + 10 * dx[..., 1:-1, :]
    dy = 3 * (dy[..., :-2] + dy[..., 2:]) + 10 * dy[..., 1:-1]
    return _compute_sqrt(dx**2 + dy**2)


def _compute_phase_congruency(images: Float[Array, "*B H W"]) -> Float[Array, "*B H W"]:
    radial, angular, noise_gains = _make_log_gabor_bank(*images.shape[-2:])
    spectra = jnp.fft.fft2(subtract_maximum(images))[..., None, :, :]

    def add_orientation(sums: Any, orientation: Any) -> tuple[Any, None]:
        spread, noise_gain = orientation
        responses = jnp.unstack(jnp.fft.ifft2(spectra * (spread * radial)), axis=-3)
        total = sum(responses[1:], responses[0])
        length = _compute_sqrt(_compute_power(total))
        # Each scale counts by the cosine of its angle to the total, less the sine. The cosine terms
        # add up to the total's length.
        sines = sum(jnp.abs(r.real * total.imag - r.imag * total.real) for r in responses)
        finest = _compute_power(responses[0]).reshape(*images.shape[:-2], -1)
        noise = noise_gain * _compute_sqrt(compute_median(finest))[..., None, None]
        energy = jnp.maximum(length - sines / (length + _EPSILON) - noise, 0)
        amplitude = sum((_compute_sqrt(_compute_power(r)) for r in responses), sums[1])
        return (sums[0] + energy, amplitude), None

    # One orientation at a time keeps the responses within a CPU's cache.
    zeros = jnp.zeros_like(images)
    (energy, amplitude), _ = jax.lax.scan(add_orientation, (zeros, zeros), (angular, noise_gains))
    return energy / (amplitude + _EPSILON)


def _compute_power(z: Array) -> Array:
    return z.real**2 + z.imag**2


@functools.lru_cache(maxsize=4)
def _make_log_gabor_bank(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the filters' radial and angular factors, and each orientation's noise threshold.

    The threshold is per unit of the finest scale's median amplitude.
    """
    # Kovesi stretches an odd side's frequencies so that they reach 0.5.
    fy, fx = (np.fft.fftfreq(n) * n / (n - n % 2) for n in (height, width))
    radius = np.hypot(fy[:, None], fx)
    radius[0, 0] = 1
    octaves = np.log(radius * np.reshape(_WAVELENGTHS, (-1, 1, 1)))
    radial = np.exp(-0.5 * (octaves / np.log(0.55)) ** 2) / (1 + (radius / 0.45) ** 30)
    radial[:, 0, 0] = 0
    step = np.pi / _ORIENTATION_COUNT
    angle = np.arctan2(-fx, fy[:, None]) - step * np.arange(_ORIENTATION_COUNT)[:, None, None]
    angular = np.exp(-0.5 * (np.angle(np.exp(1j * angle)) / (step / 1.2)) ** 2)
    # Noise has Rayleigh-distributed energy. Kovesi's threshold is its mean plus two standard
    # deviations, divided by an empirical 1.7.
    filter_energy = height * width * (np.fft.ifft2(angular * radial.sum(0)).real ** 2).sum((1, 2))
    rayleigh = np.sqrt(filter_energy / ((angular * radial[0]) ** 2).sum((1, 2)) / np.log(2))
    gain = rayleigh * (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7
    return radial.astype(np.float32), angular.astype(np.float32), gain.astype(np.float32)
