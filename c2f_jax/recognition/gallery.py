"""Enrolling and searching faces with any `Recognizer`."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Int

from c2f_jax.errors import require
from c2f_jax.recognition.metric import load_bundled_metric
from c2f_jax.recognition.protocol import FaceIndex, Recognizer
from c2f_jax.recognition.ranking import Matches, rank_identities


@dataclasses.dataclass(frozen=True)
class Gallery:
    """Enrolled faces, as returned by `enrol`."""

    index: FaceIndex

    def search(
        self,
        probes: Iterable[ArrayLike],
        *,
        truth: Iterable[int] | None = None,
        owners: ArrayLike | None = None,
        top: int = 5,
    ) -> Matches:
        """Returns each probe's nearest identities, independently of the other probes.

        Args:
            probes: Sketches or photos, aligned to the same template as the gallery.
            truth: The identity of each probe, for `Matches.ranks`.
            owners: The identity of each gallery face. By default, face i has identity i.
            top: The number of matches per probe.
        """
        identities = np.arange(len(self.index)) if owners is None else np.asarray(owners)
        require(
            identities.shape == (len(self.index),),
            f"expected owners of shape ({len(self.index)},), one per face; got {identities.shape}.",
        )
        return rank_identities(self.index.compute_distances(probes), identities, truth, top)


def enrol(faces: Iterable[ArrayLike], recognizer: Recognizer | None = None) -> Gallery:
    """Returns a gallery of aligned `faces`, which are iterated once and need not fit in memory.

    Args:
        faces: Each [H, W] or [H, W, 3] at any size, as floats in [0, 1] or uint8.
        recognizer: By default the bundled metric. Others are the result of `learn_metric`, and
            `c2f_jax.express.recognizer.PAPER`.
    """
    index = (recognizer or load_bundled_metric()).build_index(faces)
    require(len(index) > 0, "the gallery is empty; expected at least one face.")
    return Gallery(index)


def identity_ranks(
    sketches: ArrayLike, photos: ArrayLike, recognizer: Recognizer | None = None
) -> Int[np.ndarray, " N"]:
    """Returns the 1-based rank of `photos[i]` among all `photos`, for each `sketches[i]`.

    Args:
        sketches: Aligned faces, [N, H, W], as floats in [0, 1] or uint8.
        photos: The same identities in the same order, [N, H, W] or [N, H, W, 3].
        recognizer: As for `enrol`.
    """
    probes, faces = np.asarray(sketches), np.asarray(photos)
    require(len(probes) == len(faces), f"expected {len(probes)} photos; got {len(faces)}.")
    return enrol(faces, recognizer).search(probes, truth=range(len(faces)), top=1).ranks
