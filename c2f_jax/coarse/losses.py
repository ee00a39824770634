"""The table of generator losses, including Eq. 2's. Pixel losses use pix2pix's range, [-1, 1]."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from c2f_jax.coarse import schedules
from c2f_jax.coarse.custom_modules import call_with_supported_kwargs
from c2f_jax.coarse.objectives import GAN_OBJECTIVES
from c2f_jax.errors import format_names, require, require_choice
from c2f_jax.metrics import lpips, scoot, ssim, vif
from c2f_jax.settings import coerce_value

Sketches = Float[Array, "B H W *C"]


class ImageFeatures(NamedTuple):
    """A batch of sketches, as input to the losses and the discriminator."""

    pixels: Sketches
    features: list[Array]  # VGG's; empty without a perceptual loss


class LossInputs(NamedTuple):
    """The values of a training step that a loss can use."""

    photos: Float[Array, "B H W 3"]
    predicted: ImageFeatures
    target: ImageFeatures
    lpips_weights: Any = None
    # These are set only if an active loss has `uses_logits`.
    logits: Any = None  # the discriminator's, for `predicted`
    real_logits: Any = None  # for `target`
    adversarial_loss: Any = None  # the generator's side of the GAN objective


class Loss(NamedTuple):
    """A function whose mean is minimised, and the minimum image side that it accepts."""

    function: Callable[[LossInputs], Array]
    min_side: int = 1
    uses_logits: bool = False


def compute_gradient_rms(sketches: Float[Array, "B H W"]) -> Float[Array, "B rows columns 2"]:
    """Returns the RMS of vertical and of horizontal pixel differences in each 16x16 block."""
    differences = [jnp.diff(sketches, axis=1)[:, :, 1:], jnp.diff(sketches, axis=2)[:, 1:]]
    power = nn.avg_pool(jnp.square(jnp.stack(differences, axis=-1)), (16, 16), (16, 16), "SAME")
    return jnp.sqrt(power + (0.5 / 255) ** 2)


def _make_channel_loss(function: Callable[[Array, Array], Array], min_side: int = 1) -> Loss:
    """Wraps a function of two grey batches. Each colour channel counts as one image."""

    def split_channels(x: Array) -> Array:
        return x if x.ndim == 3 else rearrange(x, "b h w c -> (b c) h w")

    return Loss(
        lambda x: function(split_channels(x.predicted.pixels), split_channels(x.target.pixels)),
        min_side,
    )


def _compute_perceptual_loss(x: LossInputs) -> Array:
    return lpips.compute_feature_distance(x.lpips_weights, x.predicted.features, x.target.features)


LOSSES = {
    "adversarial": Loss(lambda x: x.adversarial_loss, uses_logits=True),
    "l1": _make_channel_loss(lambda x, y: 2 * jnp.abs(x - y)),
    "l2": _make_channel_loss(lambda x, y: 4 * jnp.square(x - y)),
    "ssim": _make_channel_loss(lambda x, y: 1 - ssim.ssim(x, y), ssim.MIN_SIDE),
    "vif": _make_channel_loss(lambda x, y: 1 - vif.vif(x, y), vif.MIN_SIDE),
    # Unlike a pixel loss, this does not penalise displaced strokes.
    "texture": _make_channel_loss(
        lambda x, y: 2 * jnp.abs(compute_gradient_rms(x) - compute_gradient_rms(y)), 2
    ),
    "scoot": _make_channel_loss(scoot.soft_distance, scoot.MIN_SIDE),
    "perceptual": Loss(_compute_perceptual_loss, lpips.MIN_SIDE),
}
# Eq. 2 does not give the weight of L1; this is pix2pix's.
DEFAULT_WEIGHTS = dict.fromkeys(LOSSES, 0.0) | {"adversarial": 1.0, "l1": 100.0}


def make_custom_loss(function: Callable[..., Array]) -> Loss:
    """Wraps a function from `Parts.losses`."""

    def compute_loss(x: LossInputs) -> Array:
        kwargs = {"photos": x.photos, "logits": x.logits, "real_logits": x.real_logits}
        return call_with_supported_kwargs(function, x.predicted.pixels, x.target.pixels, **kwargs)

    names = inspect.signature(function).parameters
    return Loss(compute_loss, uses_logits="logits" in names or "real_logits" in names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossSettings:
    """The `loss` section of a config, which has one key per loss and one per other field.

    Attributes:
        weights: Each loss's schedule. If none uses its logits, no discriminator is trained.
        gan_objective: A key of `GAN_OBJECTIVES`.
        r1_weight: The weight, gamma, of the R1 penalty in the discriminator's loss.
        perceptual_crop: If above 0, VGG runs on one random square of this side, to save time.
        perceptual_weights: A directory with LPIPS's VGG weights. If empty, they are downloaded.
    """

    weights: Mapping[str, schedules.Schedule]
    gan_objective: str = "logistic"
    r1_weight: float = 0.0
    perceptual_crop: int = 0
    perceptual_weights: str = ""

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], custom_names: Iterable[str] = ()) -> "LossSettings":
        """Validates the section. `custom_names` are the names of the user's losses."""
        keys, custom = dict(keys), dict.fromkeys(custom_names, 1.0)
        options = {
            name: coerce_value(keys.pop(name, default), type(default), f"loss.{name}")
            for name, default in cls(weights={}).keys().items()
        }
        require(
            options["perceptual_crop"] == 0 or options["perceptual_crop"] >= lpips.MIN_SIDE,
            f"loss.perceptual_crop must be {lpips.MIN_SIDE} or more, or 0 for the whole image.",
        )
        require_choice("loss.gan_objective", options["gan_objective"], GAN_OBJECTIVES)
        require(0 <= options["r1_weight"] < math.inf, "loss.r1_weight must be 0 or more.")
        reserved = format_names(custom.keys() & {*LOSSES, *options, "discriminator", "r1_penalty"})
        require(not reserved, f"parts.losses has {reserved}, which is built in; rename it.")
        unknown = [f"loss.{name}" for name in keys if name not in DEFAULT_WEIGHTS | custom]
        require(not unknown, f"there is no setting {format_names(unknown)}; check the spelling.")
        weights = {
            name: schedules.parse_schedule(value, f"loss.{name}")
            for name, value in (DEFAULT_WEIGHTS | custom | keys).items()
        }
        return cls(weights=weights, **options)

    def keys(self) -> dict[str, Any]:
        """Returns the flat section; the inverse of `from_keys`."""
        options = {name: value for name, value in vars(self).items() if name != "weights"}
        return dict(self.weights) | options


def extract_features(sketches: Sketches, weights: Any, crop: int, key: Array) -> ImageFeatures:
    """Runs VGG on a random square of side `crop` (0 for no crop), unless `weights` is None."""
    if weights is None:
        return ImageFeatures(sketches, [])
    crops = _crop_randomly(key, sketches, crop)
    return ImageFeatures(sketches, lpips.extract_unit_features(weights, crops, precision="default"))


def _crop_randomly(key: Array, images: Sketches, side: int) -> Sketches:
    """Samples offsets beyond the borders and clamps them, so border pixels are sampled enough."""
    size = np.array(images.shape[1:3])
    crop = np.minimum(side or size, size)
    corner = jax.random.randint(key, (2,), -crop // 8, size - crop + crop // 8 + 1).clip(0)
    for axis in (1, 2):
        images = jax.lax.dynamic_slice_in_dim(images, corner[axis - 1], int(crop[axis - 1]), axis)
    return images
