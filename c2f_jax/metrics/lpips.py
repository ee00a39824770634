"""Learned perceptual image patch similarity (Zhang et al. 2018), version 0.1 over VGG16."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.vgg import WIDTHS, VggParams, features, load_vgg
from c2f_jax.metrics.windows import require_pair

MIN_SIDE = 16

# The authors' weights as plain arrays. Their licence is beside them.
_LINEAR_WEIGHTS_PATH = Path(__file__).parent / "weights" / "lpips_v0.1_vgg.npz"


class LpipsWeights(NamedTuple):
    """VGG16's convolutions, and the learned weight of each channel of each block."""

    vgg: VggParams
    linear: list[Float[Array, " channels"]]


def load_lpips(directory: Path | None = None) -> LpipsWeights:
    """Returns `load_vgg(directory)` with the bundled linear weights."""
    with np.load(_LINEAR_WEIGHTS_PATH) as file:
        linear = [file[f"block{index + 1}"] for index in range(len(WIDTHS))]
    return LpipsWeights(load_vgg(directory), jax.device_put(linear))


@convert_image_arguments("image", "reference")
def lpips(
    weights: LpipsWeights, image: Float[Array, "B H W *C"], reference: Float[Array, "B H W *C"]
) -> Float[Array, " B"]:
    """Returns the distance between each pair of grey or RGB images. Differentiable.

    Equals the `lpips` package's `LPIPS(net="vgg")`. The network runs in the dtype of `weights.vgg`,
    and the distance is summed in float32.
    """
    planes = (x[..., 0] if x.shape[3:] == (3,) else x for x in (image, reference))
    require_pair("LPIPS", next(planes), next(planes), MIN_SIDE)
    pair = (extract_unit_features(weights, x) for x in (image, reference))
    return compute_feature_distance(weights, *pair)


def extract_unit_features(
    weights: LpipsWeights, images: Float[Array, "B H W"], *, precision: str = "highest"
) -> list[Array]:
    """Returns each VGG block's activations, normalised to unit length at every position."""
    return [_normalize_channels(x) for x in features(weights.vgg, images, precision=precision)]


def compute_feature_distance(
    weights: LpipsWeights, predicted: list[Array], target: list[Array]
) -> Float[Array, " B"]:
    """Returns LPIPS, given the `extract_unit_features` of both batches."""
    distances = [
        (linear * (x - y) ** 2).sum(-1).mean((1, 2))
        for linear, x, y in zip(weights.linear, predicted, target, strict=True)
    ]
    return jnp.stack(distances).sum(0)


def _normalize_channels(x: Array) -> Array:
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    # The epsilon is inside the root so that a pixel with no activation has a finite gradient.
    return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-20)
