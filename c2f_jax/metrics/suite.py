"""The table of metrics, and scoring batches of sketches with them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from c2f_jax.errors import require
from c2f_jax.image.conversion import as_float, as_grey
from c2f_jax.metrics import fsim, lpips, scoot, ssim, vif, vifp
from c2f_jax.metrics.lpips import LpipsWeights
from c2f_jax.metrics.phase_correlation import phase_correlation_peak
from c2f_jax.metrics.quality_index import quality_index, windowed_quality_index
from c2f_jax.metrics.windows import require_grey
from c2f_jax.runtime.batching import map_batch, run_batched

Scores = dict[str, Float[np.ndarray, " B"]]  # by metric name
ScoreTable = dict[str, Scores]  # by method name

_ACCELERATOR_CHUNK_PIXELS = 3_200_000


@dataclasses.dataclass(frozen=True)
class Metric:
    """A function that compares sketches with references, and its limits.

    Attributes:
        name: The key in results.
        label: The column heading in tables.
        higher_is_better: False for a distance.
        function: Maps sketches and references, [B, H, W] in [0, 1], to [B] under `jit` and `vmap`.
        min_side: The minimum height and width.
        max_pixels: The maximum height times width, which bounds its memory.
        needs_weights: Whether `function` takes the LPIPS weights first.
        colour_function: Its form for [B, H, W, 3]. If None, colour images are converted to grey.
    """

    name: str
    label: str
    higher_is_better: bool
    function: Callable[..., Array]
    min_side: int = 1
    max_pixels: int = 4096 * 4096
    needs_weights: bool = False
    colour_function: Callable[..., Array] | None = None

    def supports_size(self, size: Sequence[int]) -> bool:
        """Returns whether it can score images of `size`, a height and a width."""
        return min(size) >= self.min_side and size[0] * size[1] <= self.max_pixels


QUALITY = (
    Metric("ssim", "SSIM", True, ssim.ssim, ssim.MIN_SIDE, colour_function=ssim.compute_rgb_ssim),
    Metric("vif", "VIF", True, vif.vif, vif.MIN_SIDE),
    Metric("vifp", "VIFP", True, vifp.vifp, vifp.MIN_SIDE),
    Metric("fsim", "FSIM", True, fsim.fsim, fsim.MIN_SIDE, colour_function=fsim.compute_rgb_fsim),
    Metric("scoot", "Scoot", True, scoot.scoot, scoot.MIN_SIDE),
    Metric("lpips", "LPIPS", False, lpips.lpips, lpips.MIN_SIDE, 2048 * 2048, True, lpips.lpips),
)
# The second paper's measures of the similarity between a photo and its sketch.
SIMILARITY = (
    Metric("q", "Q", True, quality_index),
    Metric("q_windowed", "Q 8x8", True, windowed_quality_index, 8),
    Metric("phase_peak", "Phase", True, phase_correlation_peak),
)
METRICS = QUALITY + SIMILARITY


def select_metrics(size: Sequence[int], weights: LpipsWeights | None = None) -> list[Metric]:
    """Returns the metrics that support `size`. LPIPS is among them only if `weights` is given."""
    return [
        m for m in METRICS if m.supports_size(size) and (weights is not None or not m.needs_weights)
    ]


def score(
    sketches: ArrayLike,
    references: ArrayLike,
    weights: LpipsWeights | None = None,
    *,
    metrics: Sequence[Metric] | None = None,
) -> Scores:
    """Returns each metric's value for each sketch.

    Args:
        sketches: [B, H, W] or [B, H, W, 3], as floats in [0, 1] or uint8.
        references: The target images, with the same shape.
        weights: From `load_lpips`. If None, LPIPS is omitted.
        metrics: The metrics to compute. The default is the result of `select_metrics`.
    """
    return score_methods({"sketches": sketches}, references, weights, metrics=metrics)["sketches"]


def score_methods(
    methods: Mapping[str, ArrayLike],
    references: ArrayLike,
    weights: LpipsWeights | None = None,
    *,
    metrics: Sequence[Metric] | None = None,
) -> ScoreTable:
    """Equals `score` of each method's sketches, but computes each reference's features once.

    Images are scored in chunks of one shape, so scratch memory and compilation do not depend on B.
    """
    references = np.asarray(as_float(references, "a reference"), np.float32)
    sketches = [np.asarray(as_float(x, name), np.float32) for name, x in methods.items()]
    for name, images in zip(methods, sketches, strict=True):
        require(
            images.shape == references.shape
            and (images.ndim == 3 or images.shape[3:] == (3,))
            and images.size > 0,
            f"expected {name} and the references to be batches [B, H, W] or [B, H, W, 3] of one "
            f"shape; got {images.shape} and {references.shape}.",
        )
    require(bool(sketches), "methods is empty; give at least one.")
    require_grey("score", references.shape[:3])
    height, width = references.shape[1:3]
    metrics = select_metrics((height, width), weights) if metrics is None else metrics
    require(bool(metrics), f"no metric supports images of {width}x{height}; resize them.")
    needs_weights = any(metric.needs_weights for metric in metrics)
    require(weights is not None or not needs_weights, "LPIPS needs weights; pass load_lpips().")
    table: ScoreTable = {name: {} for name in methods}
    for metric in metrics:
        shared = weights if metric.needs_weights else None
        values = run_batched(_make_batch_scorer(metric), shared, sketches, references)
        for name, column in zip(methods, np.asarray(values, np.float64).T, strict=True):
            table[name][metric.name] = column
    return table


@functools.cache
def _make_batch_scorer(metric: Metric) -> Callable[..., Float[Array, "B methods"]]:
    def score_batch(weights: LpipsWeights | None, sketches: list, references: Array) -> Array:
        function = metric.function
        if references.ndim == 4 and metric.colour_function:
            function = metric.colour_function
        else:
            sketches, references = jax.tree.map(as_grey, (sketches, references))
        function = functools.partial(function, weights) if metric.needs_weights else function
        # The reference is not mapped, so its features are computed once for all methods.
        score_sketches = jax.vmap(lambda x, y: function(x[None], y[None])[0], in_axes=(0, None))
        pixel_count = len(sketches) * references.shape[1] * references.shape[2]
        return map_batch(
            lambda row: score_sketches(*row),
            (jnp.stack(sketches, 1), references),
            accelerator_chunk_size=_ACCELERATOR_CHUNK_PIXELS // pixel_count,
        )

    return score_batch
