"""Winograd's minimal filtering algorithm for convolution (Lavin and Gray 2016).

A 4x4 tile of outputs from a 4x4 kernel takes 49 multiplications per pair of channels instead of
256, with about ten times the rounding error.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

_TILE = 4
_INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 0.5)


@functools.partial(jax.jit, static_argnums=2)
def correlate_valid(
    x: Float[Array, "B H W C"], kernel: Float[Array, "F k k C"], stride: int = 1
) -> Float[Array, "B rows columns F"]:
    """Equals `lax.conv_general_dilated` with no padding. `stride` must divide k, H and W."""
    # Space-to-depth reduces any stride to a stride of 1.
    x, kernel = (
        rearrange(y, "n (h i) (w j) c -> n h w (i j c)", i=stride, j=stride)
        for y in (x, kernel.astype(x.dtype))
    )
    features, size, _, channels = kernel.shape
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    rows, columns = -(-height // _TILE), -(-width // _TILE)
    input_map, kernel_map, output_map = (jnp.asarray(m, x.dtype) for m in _make_transforms(size))
    term_count = len(input_map)

    padding = [(0, _TILE * (rows + 1) - x.shape[1]), (0, _TILE * (columns + 1) - x.shape[2])]
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    tiles = rearrange(x, "b (h i) (w j) c -> i j b h w c", i=_TILE, j=_TILE)
    # Each input tile overlaps the first rows and columns of the next.
    tiles = jnp.concatenate([tiles[:, :, :, :-1], tiles[: size - 1, :, :, 1:]], axis=0)
    tiles = jnp.concatenate([tiles[..., :-1, :], tiles[:, : size - 1, ..., 1:, :]], axis=1)

    tiles = _apply_transform(input_map, tiles.reshape(term_count, -1))
    filters = _apply_transform(kernel_map, rearrange(kernel, "f i j c -> (i j) (f c)"))
    tiles, filters = (y.reshape(term_count, -1, channels) for y in (tiles, filters))
    products = jnp.einsum("ntc,nfc->ntf", tiles, filters).reshape(term_count, -1)
    y = _apply_transform(output_map, products)
    y = rearrange(y, "(i j) (b h w f) -> b (h i) (w j) f", i=_TILE, h=rows, w=columns, f=features)
    return y[:, :height, :width]


@jax.custom_vjp
def _apply_transform(matrix: Array, rows: Array) -> Array:
    """Equals `matrix @ rows` for a constant `matrix`. JAX's own VJP would transpose `rows`."""
    return matrix @ rows


_apply_transform.defvjp(
    lambda matrix, rows: (_apply_transform(matrix, rows), matrix),
    lambda matrix, cotangent: (None, _apply_transform(matrix.T, cotangent)),
)


def _make_transforms(size: int) -> list[np.ndarray]:
    """Returns the two-dimensional Toom-Cook matrices for the input, the kernel and the output."""
    count = _TILE + size - 1

    def make_vandermonde(coefficient_count: int) -> np.ndarray:
        finite = np.vander(_INTERPOLATION_POINTS[: count - 1], coefficient_count, increasing=True)
        return np.vstack([finite, np.eye(coefficient_count)[-1]])  # The last point is infinity.

    inputs, kernels, outputs = map(make_vandermonde, (count, size, _TILE))
    return [np.kron(matrix, matrix) for matrix in (np.linalg.inv(inputs).T, kernels, outputs.T)]
