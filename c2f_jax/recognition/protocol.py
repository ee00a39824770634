"""The interface of a recognizer. The learned `Metric` and the express paper's `FaReS` have it."""

from collections.abc import Iterable, Iterator, Sized
from typing import Protocol

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float


class FaceIndex(Sized, Protocol):
    """The features of a gallery. Its length is the number of faces."""

    def compute_distances(self, probes: Iterable[ArrayLike]) -> Iterator[Float[np.ndarray, " G"]]:
        """Yields each probe's distances to all faces, independently of the other `probes`."""


class Recognizer(Protocol):
    """A method of comparing aligned faces."""

    def build_index(self, faces: Iterable[ArrayLike]) -> FaceIndex:
        """Returns the index of `faces`, which are iterated once."""
