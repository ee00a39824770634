"""Identification on image files: reading them as aligned faces, and searching a gallery."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from c2f_jax.data.images import read_sketch
from c2f_jax.data.pairing import match_directories
from c2f_jax.errors import format_names, prefix_errors, require
from c2f_jax.express.manifest import resolve_identities
from c2f_jax.faces.aligner import Aligner
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.geometry import CUFS_SIZE
from c2f_jax.io.failures import FailureLog
from c2f_jax.io.files import find_inputs
from c2f_jax.recognition import enrol, learn_metric
from c2f_jax.recognition.metric import Metric
from c2f_jax.recognition.preprocessing import preprocess_face
from c2f_jax.recognition.protocol import Recognizer
from c2f_jax.recognition.ranking import Matches
from c2f_jax.runtime.threads import prefetch


class FaceFiles:
    """An iterable of the images at `path`, as aligned faces. Bad files go to `failures`.

    Attributes:
        names: Each file's path relative to `path`.
        identities: Each file's identity.
        files: The files whose faces have been yielded so far.
        digests: The SHA-256 of each of those faces.
    """

    def __init__(
        self,
        path: Path,
        estimate_alignment: Callable[..., Aligner],
        failures: FailureLog,
        template: AlignmentTemplate | None = None,
    ) -> None:
        """Aligns to `template`. Without one, a consistent 4:5 alignment of the files is kept."""
        self.path, self.failures, self._estimate_alignment = path, failures, estimate_alignment
        self.names = find_inputs(path)
        self.identities = resolve_identities(path, self.names)
        self.files: list[Path] = []
        self.digests: list[bytes] = []
        if template is None:
            template = AlignmentTemplate.make_standard()
            aligner = estimate_alignment(read_sketch, list(self.names), template)
            is_usable = _has_standard_aspect(aligner.template.size)
        elif template.eyes is None:
            aligner, is_usable = Aligner(template), True
        else:
            aligner = estimate_alignment(
                read_sketch, list(self.names), template, keep_template=False
            )
            is_usable = aligner.template.eyes is not None
        self._aligner = aligner if is_usable else Aligner(template, consistent=False)

    def open_in_same_template(self, path: Path) -> "FaceFiles":
        """Returns the images at `path`, aligned as these are."""
        return FaceFiles(path, self._estimate_alignment, self.failures, self._aligner.template)

    def __iter__(self) -> Iterator[np.ndarray]:
        read = prefetch(self.read_face, self.names)
        for file, face in self.failures.map_successful(read, self.names):
            self.files.append(file)
            self.digests.append(_compute_digest(face))
            yield face
        require(bool(self.files), f"{self.path} has no usable image; fix the files listed above.")

    def read_face(self, file: Path, read: Callable[[Path], np.ndarray] = read_sketch) -> np.ndarray:
        """Returns `read(file)`, aligned. Raises `InputError` if it is blank or cannot be."""
        image = read(file)
        require(image.min() < image.max(), f"{file} is blank; replace or remove it.")
        with prefix_errors(file):
            image = self._aligner.align_image(image)
            require(
                _has_standard_aspect(image.shape),
                f"expected an aspect ratio of 4:5; got {image.shape[1]}x{image.shape[0]}; align "
                "it with `c2f prepare`.",
            )
        return image


def search_gallery(
    gallery: FaceFiles, probes: FaceFiles, recognizer: Recognizer | None, top: int
) -> Matches:
    """Returns the `top` matches of each of `probes.files`, as indices into `gallery.files`."""
    enrolled = enrol(gallery, recognizer)
    labels = {gallery.identities[file]: index for index, file in enumerate(gallery.files)}
    owners = np.array([labels[gallery.identities[file]] for file in gallery.files])
    # This must be lazy, because `probes.files` is filled during the search.
    truth = (labels.get(probes.identities[file], -1) for file in probes.files)
    return enrolled.search(probes, truth=truth, owners=owners, top=top)


def learn_from_directory(root: Path, gallery: FaceFiles) -> tuple[Metric, list[bytes]]:
    """Returns the metric of the pairs in `root`, aligned as `gallery`, and sketch digests."""
    directories, failures = (root / "photos", root / "sketches"), gallery.failures
    require(
        all(directory.is_dir() for directory in directories),
        f"expected photos/ and sketches/ in {root}; set --pairs to a directory such as train/.",
    )
    pairs, unpaired_photos, unpaired_sketches = match_directories(*directories)
    fix_hint = "give each photo and its sketch the same name."
    require(bool(pairs), f"{root} contains no pair; {fix_hint}")
    if unpaired := unpaired_photos + unpaired_sketches:
        failures.report_failure(f"{format_names(unpaired)} cannot be paired; {fix_hint}")
    photo_files, sketch_files = map(gallery.open_in_same_template, directories)

    def read_pair(pair: tuple[Path, Path]) -> tuple[np.ndarray, np.ndarray, bytes]:
        photo, sketch = photo_files.read_face(pair[0]), sketch_files.read_face(pair[1])
        return preprocess_face(sketch), preprocess_face(photo), _compute_digest(sketch)

    usable = [result for _, result in failures.map_successful(prefetch(read_pair, pairs), pairs)]
    require(bool(usable), f"{root} has no usable pair; fix the files listed above.")
    sketches, photos, digests = zip(*usable, strict=True)
    return learn_metric(sketches, photos), list(digests)


def _compute_digest(image: np.ndarray) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()


def _has_standard_aspect(size: Sequence[int]) -> bool:
    return math.isclose(size[1] / size[0], CUFS_SIZE[1] / CUFS_SIZE[0], rel_tol=0.05)
