"""Photometric augmentation: skin tone, lighting and camera artifacts."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.data.backgrounds import sample_smooth_noise
from c2f_jax.image.conversion import convert_channels

Photo = Float[Array, "H W 3"]
_GAMMA = 2.2


def darken_skin(key: Array, photo: Photo) -> Photo:
    """Returns `photo` with skin-coloured pixels darkened, but not eyes, teeth or highlights."""
    strength, gloss = jax.random.uniform(key, (2,))
    red, blue = photo[..., :1], photo[..., 2:]
    skin = jnp.clip(((red - blue) / (red + 0.05) - 0.04) / 0.14, 0, 1)
    height, width, _ = photo.shape
    grey = convert_channels(photo, 1)
    cheeks = grey[height // 2 : -(-3 * height // 4), width // 3 : -(-2 * width // 3)].mean()
    highlight = gloss * jnp.clip((grey / (cheeks + 0.01) - 1.05) * 3, 0, 1)
    tone = (1 - 0.65 * strength) ** jnp.array([0.9, 1.05, 1.1])
    return photo * (1 + skin * (1 - highlight) * (tone - 1))


def randomize_lighting(key: Array, photo: Photo) -> Photo:
    """Returns `photo` with random shading, colour cast, exposure (±1.5 stops) and tone curve."""
    field_key, cast_key, amount_key = jax.random.split(key, 3)
    uneven, side, exposure, contrast, saturation = jax.random.uniform(amount_key, (5,), minval=-1)
    height, width, _ = photo.shape
    stops = 1.5 * exposure + 0.25 * jax.random.normal(cast_key, (3,))
    stops += 0.6 * uneven**2 * sample_smooth_noise(field_key, height, width, 5)
    stops += side**3 * jnp.tanh(jnp.linspace(-5, 5, width))[:, None]
    photo = jnp.clip(photo * 2 ** (stops / _GAMMA), 1e-4, 1)
    photo = jnp.clip(0.6 * (photo / 0.6) ** (1.5**contrast), 0, 1)
    grey = convert_channels(photo, 1)
    return jnp.clip(grey + 1.7**saturation * (photo - grey), 0, 1)


def add_camera_artifacts(key: Array, photo: Photo) -> Photo:
    """Returns `photo` randomly blurred or sharpened, with sensor noise."""
    noise_key, amount_key = jax.random.split(key)
    softness, grain = jax.random.uniform(amount_key, (2,), minval=-1)
    blurred = jnp.pad(photo, ((3, 3), (3, 3), (0, 0)), mode="edge")
    for axis in (0, 1):
        taps = [jax.lax.slice_in_dim(blurred, i, i + photo.shape[axis], 1, axis) for i in range(7)]
        blurred = jnp.tensordot(jnp.array([1, 6, 15, 20, 15, 6, 1]) / 64, jnp.stack(taps), 1)
    photo += softness * (blurred - photo)
    return jnp.clip(photo + 0.04 * grain**3 * jax.random.normal(noise_key, photo.shape), 0, 1)
