"""Style augmentation: random changes to the stroke width, grain and tone of sketches."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.style_transfer.bands import split_bands

Sketches = Float[Array, "M H W"]

_GRAIN_RADIUS = 4  # pixels


def augment_style(key: Array, sketches: Sketches, paper_tone: float) -> Sketches:
    """Applies one random style change to all `sketches`, whose blank pixels have `paper_tone`."""
    keys = iter(jax.random.split(key, 24))

    def sample_uniform(low: float, high: float) -> Array:
        return jax.random.uniform(next(keys), minval=low, maxval=high)

    def sample_gain(low: float, high: float) -> Array:
        return jnp.exp(strength * sample_uniform(np.log(low), np.log(high)))

    # A sample that is clipped at 0 leaves its effect out with some probability.
    strength, ink = sample_uniform(0.3, 1), (1 - sketches / paper_tone).clip(0)
    dilate = functools.partial(nn.max_pool, window_shape=(3, 3), padding="SAME")
    dilation, erosion = (sign * dilate(sign * ink[..., None])[..., 0] - ink for sign in (1, -1))
    ink += strength * sum(sample_uniform(-0.8, 0.6).clip(0) * x for x in (dilation, erosion))

    band_gains = jnp.stack([sample_gain(0.3, 2.5), sample_gain(0.6, 3.5), sample_gain(0.45, 1.6)])
    ink = jnp.tensordot(band_gains, split_bands(ink), 1)
    ink = (ink - strength * sample_uniform(-0.15, 0.2).clip(0)).clip(0, 1)
    ink = (sample_gain(0.7, 1.9) * ink ** sample_gain(0.65, 1.5)).clip(0, 1)

    grain_key, angle = next(keys), sample_uniform(0, np.pi)
    grain = _sample_grain(grain_key, ink.shape, angle, sample_uniform(-2, 3.5).clip(0.5))
    amplitude = sample_uniform(-0.15, 0.35).clip(0) * jnp.sqrt(ink + 1e-3) * (1 - ink)
    ink = (ink + strength * amplitude * grain).clip(0, sample_uniform(0.7, 1.3).clip(max=1))
    return sample_uniform(0.95, 1.02).clip(max=1) * (1 - ink)


def _sample_grain(key: Array, shape: tuple[int, ...], angle: Array, sigma: Array) -> Sketches:
    """Returns noise of variance 1, blurred by `sigma` pixels along the direction `angle`."""
    offsets = np.arange(-_GRAIN_RADIUS, _GRAIN_RADIUS + 1)
    rotated = (offsets + 1j * offsets[:, None]) * jnp.exp(-1j * angle)
    kernel = jnp.exp(-(jnp.square(rotated.real / sigma) + jnp.square(rotated.imag / 0.5)) / 2)
    spectrum = jnp.fft.rfft2(kernel / jnp.linalg.norm(kernel), shape[1:])
    return jnp.fft.irfft2(spectrum * jnp.fft.rfft2(jax.random.normal(key, shape)), shape[1:])
