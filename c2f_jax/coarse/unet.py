"""The paper's generator."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.nn.layers import Conv, StylePlanes, UpConv, apply_instance_norm, crop_like


class UNet(nn.Module):
    """pix2pix's U-Net (Isola et al. 2017), for any image size."""

    widths: Sequence[int]
    dropout: float
    channels: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W inputs"], *, noise: bool, style: Array | None = None
    ) -> Float[Array, "B H W C"]:
        x, widths = StylePlanes()(x, style), self.widths
        innermost = len(widths) - 1
        skips = []
        for level, width in enumerate(widths):
            skips.append(x)
            has_norm = 0 < level < innermost
            x = nn.leaky_relu(x, 0.2) if level else x
            x = Conv(width, stride=2, use_bias=not has_norm)(x)
            x = apply_instance_norm(x) if has_norm else x

        for level in range(innermost, 0, -1):
            x = UpConv(widths[level - 1], use_bias=False)(nn.relu(x))
            x = apply_instance_norm(crop_like(x, skips[level]))
            # At a depth of 8, these are pix2pix's three dropout layers.
            if len(widths) // 2 <= level < innermost:
                x = nn.Dropout(self.dropout, deterministic=not noise)(x)
            x = jnp.concatenate([x, skips[level]], axis=-1)
        return jnp.tanh(crop_like(UpConv(self.channels)(nn.relu(x)), skips[0]))
