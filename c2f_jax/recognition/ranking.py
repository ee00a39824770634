"""Matches, ranks and accuracy, from the distances between probes and a gallery."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from c2f_jax.errors import require


class Matches(NamedTuple):
    """The result of a search.

    Attributes:
        faces: Gallery indices, nearest first, with one face per identity.
        distances: The distances to `faces`.
        ranks: The 1-based rank of the probe's identity, or 0 if it is not in the gallery. Tied
            identities all get the worst of their ranks.
    """

    faces: Int[np.ndarray, "P top"]
    distances: Float[np.ndarray, "P top"]
    ranks: Int[np.ndarray, " P"]


def rank_identities(
    rows: Iterable[Float[np.ndarray, " G"]],
    owners: Int[np.ndarray, " G"],
    truth: Iterable[int] | None,
    top: int,
) -> Matches:
    """Ranks the gallery's identities for each probe, by the minimum distance over their faces.

    Args:
        rows: Each probe's distances to the gallery's faces.
        owners: The identity of each face.
        truth: The identity of each probe, if known. Each item is read after the probe's row.
        top: The number of matches per probe.
    """
    require(top >= 1, f"expected top >= 1; got {top}.")
    order = np.argsort(owners, kind="stable")
    identities, starts = np.unique(owners[order], return_index=True)
    ends, top = np.append(starts[1:], len(order)), min(top, len(identities))
    identity_indices = {identity: index for index, identity in enumerate(identities.tolist())}
    length_message = "truth and probes differ in length; expected one identity per probe."
    labels = None if truth is None else iter(truth)
    faces, distances, ranks = [], [], []
    for unsorted_row in rows:
        label = None if labels is None else next(labels, None)
        require(labels is None or label is not None, length_message)
        row = unsorted_row[order]
        minima = row if len(identities) == len(row) else np.minimum.reduceat(row, starts)
        candidates = np.flatnonzero(minima <= np.partition(minima, top - 1)[top - 1])
        best = candidates[np.argsort(minima[candidates], kind="stable")[:top]]
        faces.append(order[[starts[i] + row[starts[i] : ends[i]].argmin() for i in best]])
        distances.append(minima[best])
        index = identity_indices.get(label)
        ranks.append(0 if index is None else np.count_nonzero(minima <= minima[index]))
    require(labels is None or next(labels, None) is None, length_message)
    return Matches(
        np.array(faces, int).reshape(-1, top),
        np.array(distances, np.float32).reshape(-1, top),
        np.array(ranks, int),
    )


def compute_accuracy(ranks: Int[np.ndarray, " P"], max_rank: int = 1) -> float:
    """Returns the fraction of 1-based `ranks` that are at most `max_rank`."""
    return float(np.mean(ranks <= max_rank))
