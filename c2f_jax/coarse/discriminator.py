"""D of Eq. 2, which classifies a sketch of a photo as real or generated."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.coarse.custom_modules import CustomModule, call_custom_module
from c2f_jax.coarse.losses import ImageFeatures
from c2f_jax.errors import require, require_choice
from c2f_jax.metrics.vgg import WIDTHS
from c2f_jax.nn.convolution import pool_2x2, set_compute_dtype
from c2f_jax.nn.layers import Conv, apply_instance_norm, crop_like, make_fan_in_initializer


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscriminatorSettings:
    """The discriminator's architecture. The defaults are pix2pix's 70x70 PatchGAN.

    Attributes:
        sees: The input: "pixels" of the photo and the sketch; or the sketch's VGG "features", which
            the perceptual loss has already computed. That is cheap, and converges quickly.
        width: Channels of the first layer. They double at each level, up to eight times this.
        depth: The number of stride-2 layers, or for "features" the number of VGG blocks used.
    """

    sees: str = "pixels"
    width: int = 64
    depth: int = 3

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range."""
        require_choice("discriminator.sees", self.sees, ("pixels", "features"))
        require(
            self.sees == "pixels" or self.depth < len(WIDTHS),
            f"discriminator.depth must be under {len(WIDTHS)} if discriminator.sees is 'features'.",
        )
        for name in ("width", "depth"):
            require(getattr(self, name) >= 1, f"discriminator.{name} must be 1 or more.")


class Discriminator(nn.Module):
    """Returns a logit for each patch of a sketch; positive means real."""

    settings: DiscriminatorSettings
    dtype: str = "float32"
    custom_module: CustomModule | None = None  # It replaces the built-in network.
    styles: int = 1  # The output layer has one channel per style.

    @nn.compact
    def __call__(
        self,
        photos: Float[Array, "B H W 3"],
        sketches: ImageFeatures,
        style: Array | int = 0,
        *,
        train: bool = False,
    ) -> Float[Array, "B *patches"]:
        if self.custom_module is not None:
            pair = photos, sketches.pixels
            logits = call_custom_module(self.custom_module, *pair, train=train, style=style)
            require(
                isinstance(logits, jax.Array),
                f"expected parts.discriminator to return one array; got a {type(logits).__name__}. "
                "Flatten and concatenate the logits of several scales.",
            )
            return logits
        with set_compute_dtype(self.dtype) as dtype:
            if self.settings.sees == "features":
                logits = self._classify_features([x.astype(dtype) for x in sketches.features])
            else:
                pixels = sketches.pixels.reshape(*photos.shape[:3], -1)
                x = jnp.concatenate([photos, pixels], axis=-1)
                logits = self._classify_pixels((2 * x - 1).astype(dtype))
        one_hot = jax.nn.one_hot(style, self.styles).reshape(-1, 1, 1, self.styles)
        return (one_hot * logits).sum(-1).astype(photos.dtype)

    @nn.nowrap
    def _classify_pixels(self, x: Array) -> Array:
        width, depth = self.settings.width, self.settings.depth
        x = nn.leaky_relu(Conv(width, stride=2)(x), 0.2)
        for level in range(1, depth + 1):
            stride = 2 if level < depth else 1
            x = Conv(width * min(2**level, 8), stride=stride, use_bias=False)(x)
            x = nn.leaky_relu(apply_instance_norm(x), 0.2)
        return Conv(self.styles)(x)

    @nn.nowrap
    def _classify_features(self, features: list[Array]) -> Array:
        """Applies one head per block (Sauer et al. 2021), and upsamples the logits to one size."""
        conv = functools.partial(Conv, size=1, kernel_init=make_fan_in_initializer(1))
        logits = []
        for level, x in enumerate(features[: self.settings.depth]):
            x = nn.leaky_relu(conv(self.settings.width)(x * x.shape[-1] ** 0.5), 0.2)
            x = nn.leaky_relu(conv(self.settings.width)(pool_2x2(x, jnp.mean)), 0.2)
            logits.append(conv(self.styles)(x).repeat(2**level, 1).repeat(2**level, 2))
        return jnp.concatenate([crop_like(x, logits[-1]) for x in logits], axis=1)
