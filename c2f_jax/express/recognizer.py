"""The paper's recognizer (FaReS, Fig. 10): a crop, 2DPCA, and the nearest neighbour by L1."""

import dataclasses
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from c2f_jax.errors import require
from c2f_jax.express.nearest import compute_l1_distances
from c2f_jax.express.pca import Basis, fit_basis, project_faces
from c2f_jax.image.geometry import CUFS_SIZE
from c2f_jax.recognition.preprocessing import Batch, iterate_batches

_BATCH_SIZE = 32
_MAX_SPOOL_MEMORY = 2**28  # bytes


class Crop(NamedTuple):
    """A box, in the pixels of an aligned face of `CUFS_SIZE`."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and the columns."""
        return slice(self.top, self.bottom), slice(self.left, self.right)


FULL_FRAME = Crop(0, 0, *CUFS_SIZE[::-1])


@dataclasses.dataclass(frozen=True)
class FaReS:
    """The paper's `Recognizer`. Invalid settings raise `InputError`.

    Attributes:
        crop: The region that is compared. The default is the result of `select_crop` on CUHK.
        d: The number of eigenvectors along each axis.
    """

    crop: Crop = Crop(20, 40, 180, 250)
    d: int = 30

    def __post_init__(self) -> None:
        (left, top, right, bottom), (height, width) = self.crop, CUFS_SIZE
        side = min(right - left, bottom - top)
        require(
            min(left, top) >= 0 and right <= width and bottom <= height and side >= 20,
            f"expected a crop left,top,right,bottom inside {width}x{height}, with sides of at "
            f"least 20; got {left},{top},{right},{bottom}.",
        )
        require(1 <= self.d <= side, f"expected d in [1, {side}] for this crop; got {self.d}.")

    def build_index(self, faces: Iterable[ArrayLike]) -> "SpectrumIndex":
        """Fits 2DPCA to `faces` and projects them. They are iterated once, and then spooled."""
        counts = []
        with tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY) as spool:

            def spool_batches() -> Iterator[np.ndarray]:
                for batch, count in _crop_faces(faces, self.crop):
                    np.save(spool, batch)
                    counts.append(count)
                    yield batch[:count]

            basis = fit_basis(spool_batches(), self.d)
            spool.seek(0)
            features = _compute_features(((np.load(spool), count) for count in counts), basis)
            return SpectrumIndex(self.crop, basis, np.stack(list(features)))


PAPER = FaReS()


@dataclasses.dataclass(frozen=True)
class SpectrumIndex:
    """The `FaceIndex` of FaReS."""

    crop: Crop
    basis: Basis
    features: Float[np.ndarray, "G features"]

    def __len__(self) -> int:
        return len(self.features)

    def compute_distances(self, probes: Iterable[ArrayLike]) -> Iterator[Float[np.ndarray, " G"]]:
        """Yields each probe's L1 distances to all faces."""
        features = _compute_features(_crop_faces(probes, self.crop), self.basis)
        return compute_l1_distances(features, self.features)


def _crop_faces(faces: Iterable[ArrayLike], crop: Crop) -> Iterator[Batch]:
    for batch, count in iterate_batches(faces, _BATCH_SIZE):
        yield np.ascontiguousarray(batch[:, *crop.slices]), count


def _compute_features(batches: Iterable[Batch], basis: Basis) -> Iterator[np.ndarray]:
    for batch, count in batches:
        yield from np.asarray(project_faces(batch, basis))[:count]
