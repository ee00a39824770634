"""The generator of the FCN method that the paper compares with (L. Zhang et al. 2017)."""

import flax.linen as nn
from jaxtyping import Array, Float

from c2f_jax.nn.layers import Conv, StylePlanes, append_coordinates, make_fan_in_initializer


class FCN(nn.Module):
    """Convolutions at full resolution, with no pooling, skip connections or noise."""

    width: int
    depth: int
    channels: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W inputs"], *, noise: bool, style: Array | None = None
    ) -> Float[Array, "B H W C"]:
        x = append_coordinates(StylePlanes()(x, style))
        for layer in range(self.depth - 1):
            size = 5 if layer < 2 else 3
            x = nn.relu(Conv(self.width, size, kernel_init=make_fan_in_initializer(2))(x))
        return nn.tanh(Conv(self.channels, 3)(x))
