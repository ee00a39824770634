"""The universal image quality index Q (Wang and Bovik 2002).

Q = 4 cov(x, y) mean(x) mean(y) / ((var(x) + var(y)) (mean(x)^2 + mean(y)^2)), from -1 to 1. It is
the product of a structure and a luminance factor, and a factor that is 0 / 0 counts as 1.
"""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.errors import require
from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.windows import require_pair
from c2f_jax.runtime.batching import map_batch

_MAX_WINDOW = 32


@convert_image_arguments("image", "reference")
@jax.jit
def quality_index(
    image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"]
) -> Float[Array, " *B"]:
    """Returns Q of each pair of whole images. Differentiable."""
    require_pair("Q", image, reference, 1)
    origin_x, origin_y = _find_typical_pixel(image), _find_typical_pixel(reference)
    x, y = image - origin_x[..., None, None], reference - origin_y[..., None, None]
    dx, dy, squares, product = (z.mean((-2, -1)) for z in (x, y, x * x + y * y, x * y))
    mean_x, mean_y = origin_x + dx, origin_y + dy
    structure = _divide_or_one(2 * (product - dx * dy), squares - dx * dx - dy * dy)
    return structure * _divide_or_one(2 * mean_x * mean_y, mean_x**2 + mean_y**2)


@convert_image_arguments("image", "reference")
@functools.partial(jax.jit, static_argnames="window")
def windowed_quality_index(
    image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"], *, window: int = 8
) -> Float[Array, " *B"]:
    """Returns each pair's mean Q over all square windows, without padding. Differentiable."""
    require(2 <= window <= _MAX_WINDOW, f"expected window in [2, {_MAX_WINDOW}]; got {window}.")
    require_pair("Q", image, reference, window)
    pairs = [x.reshape(-1, *x.shape[-2:]) for x in (image, reference)]
    scores = map_batch(lambda pair: _compute_windowed_q(pair[0], pair[1], window), pairs)
    return scores.reshape(image.shape[:-2])


def _find_typical_pixel(image: Float[Array, "*B H W"]) -> Float[Array, " *B"]:
    """Returns the median of three pixels. A constant image's moments about it are exactly 0."""
    height, width = image.shape[-2:]
    a, b, c = (image[..., index * height // 4, index * width // 4] for index in (1, 2, 3))
    return jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))


def _compute_windowed_q(x: Float[Array, "H W"], y: Float[Array, "H W"], window: int) -> Array:
    """Equals the mean of `quality_index` over the windows.

    It merges smaller windows by the law of total variance. Q has no stabilising constant, and on
    nearly blank paper E[x^2] - E[x]^2 is all rounding error.
    """
    height, width = x.shape
    # The moments of x + y and x - y determine those of the pair. Flat arrays vectorise best.
    sums = x.ravel() + jnp.array([[1], [-1]], x.dtype) * y.ravel()
    variances = jnp.zeros_like(sums)  # Of each window, times the square of its area.
    for step in (width, 1):
        for count in _factorize_integer(window):
            length = sums.shape[1] - step * (count - 1)
            slices = [slice(index * step, index * step + length) for index in range(count)]
            parts = [sums[:, columns] for columns in slices]
            between = sum((a - b) ** 2 for a, b in itertools.combinations(parts, 2))
            variances = jnp.add(between, count * sum(variances[:, columns] for columns in slices))
            sums, step = sum(parts[1:], parts[0]), step * count
    structure, luminance = (_divide_or_one(a - b, a + b) for a, b in (variances, sums * sums))
    is_valid = jnp.arange(len(structure)) % width <= width - window
    window_count = (height - window + 1) * (width - window + 1)
    return jnp.where(is_valid, structure * luminance, 0).sum() / window_count


def _factorize_integer(value: int) -> Iterator[int]:
    for factor in range(2, value + 1):
        while value % factor == 0:
            value //= factor
            yield factor


def _divide_or_one(numerator: Array, denominator: Array) -> Array:
    is_zero = denominator < 1e-12
    return jnp.where(is_zero, 1, numerator) / jnp.where(is_zero, 1, denominator)
