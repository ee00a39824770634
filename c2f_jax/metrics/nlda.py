"""Recognition of people from synthesised sketches by null-space LDA (Chen et al. 2000).

The projection is fitted on the training identities, each with a reference and a synthesised sketch.
The test identities' synthesised sketches are then matched against their references.

It uses NumPy, because separating a null space from rounding error needs float64.
"""

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from c2f_jax.errors import require
from c2f_jax.image.conversion import as_float
from c2f_jax.metrics.windows import require_grey

MIN_PEOPLE = 4
MAX_PEOPLE = 2000
SPLITS = 20

_TRAINING_FRACTION = 150 / 338
# Variances below this fraction of the largest are rounding error.
_NULL_TOLERANCE = 1e-10
_CHUNK_PIXELS = 4096


def nlda(
    artist: ArrayLike, synthesised: ArrayLike, *, splits: int = SPLITS, seed: int = 0
) -> Float[np.ndarray, "splits dimensions"]:
    """Returns the rank-1 recognition rate in each random split, using 1, 2, ... dimensions.

    There are `get_training_size(N) - 1` dimensions. A tie among k people counts as 1/k of a
    match, so a method with a constant output scores chance level.

    Args:
        artist: [N, H, W], one sketch a person, as floats in [0, 1] or uint8.
        synthesised: The same people in the same order.
        splits: The number of random train/test splits.
        seed: With N, fixes the splits, so that methods are compared on the same ones.
    """
    artist, synthesised = np.asarray(artist), np.asarray(synthesised)
    require_grey("NLDA", artist.shape)
    require(
        artist.shape == synthesised.shape and artist.ndim == 3,
        f"NLDA expected two batches [N, H, W] of one shape; got {artist.shape} and "
        f"{synthesised.shape}.",
    )
    count = len(artist)
    require(
        MIN_PEOPLE <= count <= MAX_PEOPLE,
        f"NLDA expected {MIN_PEOPLE} to {MAX_PEOPLE} people; got {count}.",
    )
    require(splits >= 1, f"expected splits >= 1; got {splits}.")
    gram = _compute_gram_matrix(artist, synthesised)
    rng = np.random.default_rng(seed)
    curves = []
    for _ in range(splits):
        train, test = np.split(rng.permutation(count), [get_training_size(count)])
        curves.append(_compute_rank_one_curve(*_project_test_images(gram, train, test)))
    return np.array(curves)


def get_training_size(person_count: int) -> int:
    """Returns the number of training identities: 150 of 338, or that fraction of another count."""
    return round(person_count * _TRAINING_FRACTION)


def best_rate(curves: Float[np.ndarray, "splits dimensions"]) -> tuple[float, int]:
    """Returns the peak of the mean curve, as papers report it, and its number of dimensions."""
    mean = curves.mean(0)
    return float(mean.max()), int(mean.argmax()) + 1


def _compute_gram_matrix(
    artist: np.ndarray, synthesised: np.ndarray
) -> Float[np.ndarray, "2*N 2*N"]:
    """Returns the inner products of all images, `artist` first. All splits share them."""
    flat = [images.reshape(len(images), -1) for images in (artist, synthesised)]
    gram = np.zeros((2 * len(artist),) * 2)
    for start in range(0, flat[0].shape[1], _CHUNK_PIXELS):
        parts = [as_float(x[:, start : start + _CHUNK_PIXELS], "a sketch") for x in flat]
        block = np.concatenate(parts, dtype=np.float64)
        block -= block.mean(0)
        gram += block @ block.T
    return gram


def _project_test_images(
    gram: np.ndarray, train: Int[np.ndarray, " C"], test: Int[np.ndarray, " T"]
) -> Float[np.ndarray, "2 C-1 T"]:
    """Projects the test references and sketches onto the discriminant axes, strongest first."""
    person_count, class_count = len(gram) // 2, len(train)
    train, test = (np.concatenate([split, split + person_count]) for split in (train, test))
    # PCA from the centred inner products, keeping every component.
    inner = gram[np.ix_(train, train)]
    inner = inner - inner.mean(0) - inner.mean(1, keepdims=True) + inner.mean()
    variances, vectors = np.linalg.eigh(inner)
    threshold = _NULL_TOLERANCE * max(variances[-1], 1e-3)
    roots, vectors = np.sqrt(variances[variances > threshold]), vectors[:, variances > threshold]
    components = vectors * roots
    first, second = components[:class_count], components[class_count:]
    # The null space of the within-class scatter is where each person's two sketches coincide.
    variances, axes = np.linalg.eigh((first - second).T @ (first - second))
    null = axes[:, variances <= threshold]
    means = (first + second) / 2 @ null
    strongest = np.linalg.eigh(means.T @ means)[1][:, ::-1][:, : class_count - 1]
    weights = (vectors / roots) @ (null @ strongest)
    # Duplicate sketches give fewer than class_count - 1 axes. The missing coordinates stay 0.
    projected = np.zeros((class_count - 1, len(test)))
    projected[: weights.shape[1]] = (weights - weights.mean(0)).T @ gram[np.ix_(train, test)]
    return np.stack(np.split(projected, 2, axis=1))


def _compute_rank_one_curve(gallery: Float[np.ndarray, "D T"], probes: np.ndarray) -> list[float]:
    distances = np.zeros((gallery.shape[1],) * 2)
    rates = []
    for enrolled, probe in zip(gallery, probes, strict=True):
        distances += np.subtract.outer(probe, enrolled) ** 2
        nearest = distances <= distances.min(1, keepdims=True) * (1 + 1e-9) + 1e-18
        matches = nearest.diagonal() / np.count_nonzero(nearest, axis=1)
        rates.append(float(matches.mean()))
    return rates
