"""Random augmentation of training pairs, in JAX, so that it runs on the device."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from c2f_jax.data import camera
from c2f_jax.data.backgrounds import (
    detect_backdrop,
    generate_clutter,
    measure_whiteness,
    whiten_paper,
)
from c2f_jax.data.camera import Photo
from c2f_jax.errors import require
from c2f_jax.image.conversion import convert_channels

Sketch = Float[Array, "H W *C"]

_MAX_ROTATION_DEGREES = 7
_MAX_ZOOM = 1.12


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentSettings:
    """Augmentation settings. All except `shift` are probabilities, in [0, 1].

    Attributes:
        shift: The maximum translation along each axis, in pixels. Edges are replicated.
        flip: Flips the pair horizontally.
        warp: Rotates the pair by up to 7 degrees, and zooms it by up to 12%.
        grey: Converts the photo to grey, so that the model also handles grey photos.
        background: Replaces the photo's plain backdrop with clutter, and whitens the sketch's
            paper, so that photos with real backgrounds are drawn on clean paper.
        skin: Darkens the photo's skin.
        light: Changes the photo's lighting, exposure, colour and contrast.
        degrade: Blurs or sharpens the photo, and adds noise.
    """

    shift: int = 8
    flip: float = 0.5
    warp: float = 0.0
    grey: float = 0.25
    background: float = 0.0
    skin: float = 0.0
    light: float = 0.0
    degrade: float = 0.0

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range."""
        require(self.shift >= 0, "augment.shift must be 0 or more.")
        for name, value in dataclasses.asdict(self).items():
            require(name == "shift" or 0 <= value <= 1, f"augment.{name} must be from 0 to 1.")


def augment_pair(
    key: Array, photo: Photo, sketch: Sketch, settings: AugmentSettings
) -> tuple[Photo, Sketch]:
    """Returns a randomly augmented pair. Geometric transforms apply to both images alike."""
    geometry_key, *keys = jax.random.split(key, 6)
    # The backdrop mask is detected from the original colours, and transformed with the pair.
    layers = jnp.dstack([photo, detect_backdrop(photo)]) if settings.background else photo
    layers, sketch = _transform_geometry(geometry_key, layers, sketch, settings)
    original, backdrop = layers[..., :3], layers[..., 3:]

    def replace_backdrop(key: Array, pair: tuple[Photo, Array]) -> tuple[Photo, Array]:
        clutter = generate_clutter(key, *sketch.shape[:2])
        return pair[0] + backdrop * (clutter - pair[0]), jnp.bool(True)

    photo = _apply_randomly(keys[0], settings.skin, camera.darken_skin, original)
    unchanged = (photo, jnp.bool(False))
    photo, whiten = _apply_randomly(keys[1], settings.background, replace_backdrop, unchanged)
    photo = _apply_randomly(keys[2], settings.light, camera.randomize_lighting, photo)
    photo = _apply_randomly(keys[3], settings.degrade, camera.add_camera_artifacts, photo)
    if settings.background:
        # A white backdrop that has been dimmed looks like a real wall, so it gets white paper too.
        whiten |= measure_whiteness(original, backdrop) - measure_whiteness(photo, backdrop) > 0.5
        sketch = jnp.where(whiten, whiten_paper(sketch), sketch)
    return _apply_randomly(keys[4], settings.grey, _remove_colour, photo), sketch


def _apply_randomly(key: Array, probability: float, transform: Callable, images: Any) -> Any:
    """Returns `transform(subkey, images)` with `probability`, and otherwise `images`."""
    if not probability:
        return images
    choice_key, transform_key = jax.random.split(key)
    is_applied = jax.random.bernoulli(choice_key, probability)
    return jax.lax.cond(is_applied, transform, lambda _, x: x, transform_key, images)


def _remove_colour(_: Array, photo: Photo) -> Photo:
    return convert_channels(convert_channels(photo, 1), 3)


def _transform_geometry(
    key: Array, layers: Array, sketch: Sketch, settings: AugmentSettings
) -> tuple[Array, Sketch]:
    """Returns `layers` and `sketch` under one random flip, shift, rotation and zoom."""
    flip_key, shift_key, choice_key, warp_key = jax.random.split(key, 4)
    offsets = jax.random.randint(shift_key, (2,), -settings.shift, settings.shift + 1)
    height, width = sketch.shape[:2]
    rows, columns = jnp.arange(height) + offsets[0], jnp.arange(width) + offsets[1]
    columns = jnp.where(jax.random.bernoulli(flip_key, settings.flip), columns[::-1], columns)
    if not settings.warp:
        rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
        return layers[rows][:, columns], sketch[rows][:, columns]

    amounts = jax.random.uniform(warp_key, (2,), minval=-1)
    rotation, zoom = amounts * jax.random.bernoulli(choice_key, settings.warp)
    centre = width / 2 + 1j * height / 2
    transform = _MAX_ZOOM**zoom * jnp.exp(1j * jnp.deg2rad(_MAX_ROTATION_DEGREES * rotation))
    points = centre + transform * (columns + 1j * rows[:, None] - centre)

    def sample_image(image: Array, order: int) -> Array:
        if image.ndim == 3:
            return jax.vmap(sample_image, (2, None), 2)(image, order)
        return map_coordinates(image, [points.imag, points.real], order, mode="nearest")

    # Interpolating a sketch would soften the strokes that the generator is meant to learn.
    return sample_image(layers, 1), sample_image(sketch, 0)
