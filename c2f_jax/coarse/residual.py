"""A U-Net that produces finer strokes than the paper's, with far fewer parameters.

It upsamples bilinearly and ends with a plain convolution, which avoids the checkerboard artefacts
of pix2pix's transposed convolutions. Its noise z is a random map added at each resolution, from
which it learns pencil texture.
"""

import functools
import math
from collections.abc import Sequence

import flax.linen as nn
from jaxtyping import Array, Float

from c2f_jax.nn.convolution import upsample_2x
from c2f_jax.nn.layers import (
    Conv,
    Film,
    UpConv,
    add_noise,
    append_coordinates,
    crop_like,
    make_fan_in_initializer,
)

_Conv = functools.partial(Conv, kernel_init=make_fan_in_initializer(1))
_leaky_relu = functools.partial(nn.leaky_relu, negative_slope=0.1)
_LAST_WIDTH = 8


class ResidualUNet(nn.Module):
    """One residual block per resolution in the encoder, and one in the decoder."""

    widths: Sequence[int]
    channels: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W inputs"], *, noise: bool, style: Array | None = None
    ) -> Float[Array, "B H W C"]:
        photo, background = x[..., :3], x[..., 3:]
        x, skips = append_coordinates(photo), []
        for level, width in enumerate(self.widths):
            x = _Conv(width, 4, stride=2)(x)
            if not level and background.size:  # Zero-initialised, to preserve a pretrained output.
                x += Conv(width, 4, 2, False, nn.initializers.zeros, name="background")(background)
            x = _Block()(x, style) if level else x
            skips.append(x)
        for level, skip in reversed(list(enumerate(skips[:-1]))):
            width = skip.shape[-1]
            x = skip + crop_like(upsample_2x(_Conv(width, 1)(x)), skip)
            x = _Block()(add_noise(self, x, level + 1, noise), style)
        x = UpConv(_LAST_WIDTH)(_leaky_relu(Film()(x, style)))
        x = crop_like(x, photo) + Film()(_Conv(_LAST_WIDTH, 1)(photo), style)
        x = _leaky_relu(Film()(add_noise(self, x, 0, noise), style))
        # Paper is nearly white, where tanh would saturate.
        return Conv(self.channels, 3)(x) + 0.6


class _Block(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"], style: Array | None) -> Float[Array, "B H W C"]:
        width = x.shape[-1]
        residual = nn.GroupNorm(math.gcd(width, 8), epsilon=1e-4, dtype=x.dtype)(x)
        residual = Film()(_Conv(width, 3)(_leaky_relu(Film()(residual, style))), style)
        return x + Conv(width, 3, kernel_init=nn.initializers.zeros)(_leaky_relu(residual))
