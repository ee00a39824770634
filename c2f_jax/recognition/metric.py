"""The learned metric: in each region, the directions that best separate identities.

It is Fisher's discriminant analysis, in which one person's photo and sketch form a class.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from c2f_jax.data.dataset import Example
from c2f_jax.errors import require
from c2f_jax.io.files import write_atomically
from c2f_jax.recognition.matching import EmbeddingIndex, embed_gallery

METRIC_FILE = Path(__file__).parents[1] / "bundled" / "metric.npz"
FORMAT = 1
EMBEDDING_SIZE = 64  # K


class Scatter(NamedTuple):
    """The sufficient statistics of a set of pairs.

    Attributes:
        mean: The mean descriptor.
        within: The second moment of `photo - sketch`.
        between: The covariance of `(photo + sketch) / 2` over identities.
    """

    mean: Float[np.ndarray, "R F"]
    within: Float[np.ndarray, "R F F"]
    between: Float[np.ndarray, "R F F"]

    @classmethod
    def from_mixture(cls, scatters: Sequence["Scatter"], weights: Sequence[float]) -> Self:
        """Returns the weighted mean, without the scatter between sets, which is not identity."""
        return cls(*(np.average(values, 0, weights) for values in zip(*scatters, strict=True)))


@dataclasses.dataclass(frozen=True, eq=False)
class Metric:
    """A `Recognizer` learned from pairs.

    It keeps all F eigenvectors, though it compares only K, so that it can be a prior for learning.

    Attributes:
        mean: The mean descriptor.
        eigenvectors: Columns that whiten `Scatter.within` and diagonalize `Scatter.between`.
        eigenvalues: That diagonal, in descending order.
        photo_digests: The `Example.photo_digest` of each of the bundled metric's training photos.
    """

    mean: Float[np.ndarray, "R F"]
    eigenvectors: Float[np.ndarray, "R F F"]
    eigenvalues: Float[np.ndarray, "R F"]
    photo_digests: frozenset[str] = frozenset()

    @classmethod
    def from_scatter(cls, scatter: Scatter, photo_digests: frozenset[str] = frozenset()) -> Self:
        """Solves each region's generalized eigenproblem."""
        whitening = np.linalg.inv(np.linalg.cholesky(scatter.within))
        values, vectors = np.linalg.eigh(whitening @ scatter.between @ whitening.mT)
        eigenvectors = whitening.mT @ vectors
        return cls(scatter.mean, eigenvectors[..., ::-1], values[:, ::-1], photo_digests)

    def to_scatter(self) -> Scatter:
        """The inverse of `from_scatter`."""
        inverse = np.linalg.inv(self.eigenvectors.astype(np.float64))
        between = inverse.mT @ (self.eigenvalues[..., None] * inverse)
        return Scatter(self.mean, inverse.mT @ inverse, between)

    @functools.cached_property
    def projection(self) -> Float[np.ndarray, "R F K"]:
        """The first K eigenvectors, scaled to unit variance between identities."""
        stddev = np.sqrt(self.eigenvalues[:, None, :EMBEDDING_SIZE])
        return (self.eigenvectors[..., :EMBEDDING_SIZE] / stddev).astype(np.float32)

    def build_index(self, faces: Iterable[ArrayLike]) -> EmbeddingIndex:
        """Returns the embeddings of `faces`, which are iterated once."""
        return embed_gallery(faces, self.mean, self.projection)

    def has_seen(self, example: Example) -> bool:
        """Returns whether the photo of `example` is in `photo_digests`."""
        return example.photo_digest in self.photo_digests

    def save(self, path: Path) -> None:
        """Writes an npz file, with the eigenvectors quantized to int8."""
        steps = np.abs(self.eigenvectors).max(1, keepdims=True) / 127
        with write_atomically(path) as temporary:
            np.savez_compressed(
                temporary,
                format=FORMAT,
                mean=self.mean.astype(np.float32),
                levels=np.rint(self.eigenvectors / steps).astype(np.int8),
                steps=steps.astype(np.float32),
                ratios=self.eigenvalues.astype(np.float32),
                trained_on=np.array(sorted(self.photo_digests), str),
            )

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads a file that `save` wrote."""
        with np.load(path, allow_pickle=False) as stored:
            message = f"{path} has format {stored['format']}, not {FORMAT}; reinstall c2f_jax."
            require(stored["format"] == FORMAT, message)
            vectors, digests = stored["levels"] * stored["steps"], stored["trained_on"].tolist()
            return cls(stored["mean"], vectors, stored["ratios"], frozenset(digests))


@functools.cache
def load_bundled_metric() -> Metric:
    """Returns the default recognizer."""
    return Metric.load(METRIC_FILE)
