"""Learning a metric from photo-sketch pairs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float
from PIL import Image

from c2f_jax.errors import require
from c2f_jax.recognition import preprocessing
from c2f_jax.recognition.descriptors import FEATURE_COUNT, REGION_COUNT, compute_descriptors
from c2f_jax.recognition.metric import Metric, Scatter, load_bundled_metric
from c2f_jax.recognition.preprocessing import Face, preprocess_face

_VIEWS_PER_DATASET, _MAX_VIEWS_PER_PAIR = 2000, 16  # A view is an augmented copy of a pair.
_PIVOT = 100 + 153j  # x + iy. A zoom of 1.5 about this point maps CUFS's alignment to CUFSF's.
# Standard deviations of (x shift, y shift, log zoom, rotation in radians): of a transform that a
# pair shares, and of the sketch's additional transform.
_PAIR_STDDEV, _SKETCH_STDDEV = np.array([3.0, 3.0, 0.07, 0.02]), np.array([1.0, 1.0, 0.02, 0.02])
_PADDING = 48
_MEAN_WEIGHT = 5  # Every probe contains the mean photo-sketch difference, so it has extra weight.
_RIDGE = 0.2  # as a fraction of the mean variance
_PRIOR_PAIR_COUNT = 50  # the weight of the prior metric
_VIEWS_PER_CHUNK = 256

_compute_descriptors = jax.jit(compute_descriptors)


def learn_metric(
    sketches: Iterable[ArrayLike], photos: Iterable[ArrayLike], prior: Metric | None = None
) -> Metric:
    """Returns `prior` adapted to new pairs. The prior has the weight of 50 pairs.

    Args:
        sketches: Aligned faces of any size, grayscale or colour, as floats in [0, 1] or uint8.
        photos: The same identities in the same order.
        prior: By default the bundled metric.
    """
    sketch_faces, photo_faces = (list(map(preprocess_face, x)) for x in (sketches, photos))
    require(
        len(sketch_faces) == len(photo_faces) > 0,
        f"expected one or more pairs; got {len(sketch_faces)} sketches, {len(photo_faces)} photos.",
    )
    prior = prior or load_bundled_metric()
    scatters = prior.to_scatter(), compute_scatter(sketch_faces, photo_faces)
    scatter = Scatter.from_mixture(scatters, (_PRIOR_PAIR_COUNT, len(photo_faces)))
    return Metric.from_scatter(scatter, prior.photo_digests)


def compute_scatter(sketches: Sequence[Face], photos: Sequence[Face], zoom: float = 1.0) -> Scatter:
    """Returns the regularized scatter of one artist's pairs, augmented around `zoom`."""
    count, sums, products = 0, np.zeros((2, REGION_COUNT, FEATURE_COUNT)), np.zeros(())
    for views in itertools.batched(_augment_pairs(sketches, photos, zoom), _VIEWS_PER_CHUNK):
        sketch, photo = map(_describe_faces, zip(*views, strict=True))
        samples = np.stack([photo - sketch, (photo + sketch) / 2])
        count, sums = count + len(views), sums + samples.sum(2)
        products = products + (samples.mT @ samples).astype(np.float64)
    means = sums / count
    outer = means[..., :, None] * means[..., None, :]
    within = products[0] / count + _MEAN_WEIGHT * outer[0]
    ridge = _RIDGE * np.trace(within, axis1=1, axis2=2)[:, None, None] / FEATURE_COUNT
    return Scatter(means[1], within + ridge * np.eye(FEATURE_COUNT), products[1] / count - outer[1])


def _describe_faces(faces: Iterable[Face]) -> Float[np.ndarray, "R N F"]:
    batches = preprocessing.iterate_batches(faces)
    return np.hstack([np.asarray(_compute_descriptors(batch))[:, :n, 0] for batch, n in batches])


def _augment_pairs(
    sketches: Sequence[Face], photos: Sequence[Face], zoom: float
) -> Iterator[list[Face]]:
    """Yields (sketch, photo) under seeded similarity transforms, with every other one mirrored."""
    rng = np.random.default_rng(0)
    view_count = min(2 * math.ceil(_VIEWS_PER_DATASET / len(photos) / 2), _MAX_VIEWS_PER_PAIR)
    streams = map(preprocessing.iterate_filled_batches, (sketches, photos))
    filled = ((face for batch, n in stream for face in batch[:n]) for stream in streams)
    for pair in zip(*filled, strict=True):
        sketch, photo = (Image.fromarray(np.pad(face, _PADDING, "edge")) for face in pair)
        for view_index in range(view_count):
            shared = _PAIR_STDDEV * rng.standard_normal(4)
            perturbed = shared + _SKETCH_STDDEV * rng.standard_normal(4)
            view = [_warp_face(sketch, perturbed, zoom), _warp_face(photo, shared, zoom)]
            yield [face[:, ::-1] for face in view] if view_index % 2 else view


def _warp_face(padded: Image.Image, transform: Float[np.ndarray, " 4"], zoom: float) -> Face:
    shift, step = complex(*transform[:2]), np.exp(complex(*transform[2:])) / zoom
    origin = _PIVOT + shift - step * _PIVOT + complex(_PADDING, _PADDING)
    matrix = step.real, -step.imag, origin.real, step.imag, step.real, origin.imag
    size = padded.width - 2 * _PADDING, padded.height - 2 * _PADDING
    warped = padded.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return np.asarray(warped)
