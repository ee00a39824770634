"""Flax layers: convolution, normalisation, style conditioning and noise injection."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from c2f_jax.nn.convolution import convolve, convolve_transposed

_PIX2PIX_INIT = nn.initializers.normal(0.02)
_FILM_GAIN = 6  # At one learning rate, these weights need larger updates than a kernel's.
_STYLE_PLANE_COUNT = 4


def make_fan_in_initializer(gain: float) -> nn.initializers.Initializer:
    """Returns an initializer for `Conv` kernels with variance `gain / fan_in`."""
    return nn.initializers.variance_scaling(gain, "fan_in", "normal", in_axis=(1, 2, 3), out_axis=0)


class Conv(nn.Module):
    """A `size` x `size` convolution with zero padding, and ceil(H / stride) output rows."""

    features: int
    size: int = 4
    stride: int = 1
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = _PIX2PIX_INIT

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B rows columns features"]:
        # With the output axis first, the kernel's gradient need not transpose the im2col matrix.
        shape = (self.features, self.size, self.size, x.shape[-1])
        kernel = self.param("kernel", self.kernel_init, shape).astype(x.dtype)
        y = convolve(x, kernel, self.stride)
        return _add_bias(self, y) if self.use_bias else y


class UpConv(nn.Module):
    """A 4x4 transposed convolution of stride 2, which doubles the height and width."""

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B 2*H 2*W features"]:
        shape = (x.shape[-1], 4, 4, self.features)
        kernel = self.param("kernel", _PIX2PIX_INIT, shape).astype(x.dtype)
        y = convolve_transposed(x, kernel)
        return _add_bias(self, y) if self.use_bias else y


class Film(nn.Module):
    """Scales and shifts each channel by learned per-style values (Perez et al. 2018).

    `style` is one-hot. Every parameter named "style" has one row per style, so that rows can be
    copied between models.
    """

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W C"], style: Float[Array, "B styles"] | None
    ) -> Float[Array, "B H W C"]:
        if style is None:
            return x
        rows = self.param("style", nn.initializers.zeros, (style.shape[1], 2 * x.shape[-1]))
        scale, shift = jnp.split(_FILM_GAIN * _select_row(rows, style).astype(x.dtype), 2, axis=-1)
        return x * (1 + scale) + shift


class StylePlanes(nn.Module):
    """Appends spatially constant channels with learned per-style values. `style` is one-hot."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W C"], style: Float[Array, "B styles"] | None
    ) -> Float[Array, "B H W channels"]:
        if style is None:
            return x
        rows = self.param("style", nn.initializers.normal(1), (style.shape[1], _STYLE_PLANE_COUNT))
        planes = jnp.broadcast_to(_select_row(rows, style), (*x.shape[:3], _STYLE_PLANE_COUNT))
        return jnp.concatenate([x, planes.astype(x.dtype)], axis=-1)


def add_noise(module: nn.Module, x: Array, level: int, noise: bool) -> Array:
    """Adds a Gaussian map times learned gains. Unless `noise`, the map is fixed by `level`."""
    gain = module.param(f"grain_{level}", nn.initializers.normal(0.05), x.shape[-1:])
    sample: ArrayLike
    if noise:
        sample = jax.random.normal(module.make_rng("dropout"), (*x.shape[:3], 1))
    else:  # NumPy guarantees that RandomState's stream is stable across versions.
        sample = np.float32(np.random.RandomState(level).standard_normal((*x.shape[1:3], 1)))
    return x + (gain * sample).astype(x.dtype)


def append_coordinates(x: Float[Array, "B H W C"]) -> Float[Array, "B H W C+2"]:
    """Appends row and column channels in [-1, 1], which locate the parts of an aligned face."""
    rows, columns = (jnp.linspace(-1, 1, length) for length in x.shape[1:3])
    grid = jnp.stack(jnp.meshgrid(rows, columns, indexing="ij"), axis=-1).astype(x.dtype)
    return jnp.concatenate([x, jnp.broadcast_to(grid, (*x.shape[:3], 2))], axis=-1)


def apply_instance_norm(x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
    """Applies instance norm, which equals pix2pix's batch norm at its batch size of 1.

    A 1x1 input would normalise to zero, so it is returned unchanged. The layer is still created, so
    that the parameters do not depend on the image size.
    """
    normalized = nn.InstanceNorm(epsilon=1e-5, dtype=x.dtype)(x)
    return x if x.shape[1] * x.shape[2] == 1 else normalized


def crop_like(x: Array, reference: Array) -> Array:
    """Crops `x` to the height and width of `reference`; upsampling an odd size overshoots by 1."""
    return x[:, : reference.shape[1], : reference.shape[2]]


def _select_row(rows: Array, style: Array) -> Float[Array, "B 1 1 columns"]:
    return (style[..., None] * rows).sum(1)[:, None, None]


def _add_bias(module: nn.Module, y: Array) -> Array:
    return y + module.param("bias", nn.initializers.zeros, y.shape[-1:]).astype(y.dtype)
