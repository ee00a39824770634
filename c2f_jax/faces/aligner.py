"""Estimating the alignment of a set of images, and aligning those that deviate from it."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from c2f_jax.data.dataset import Example
from c2f_jax.errors import format_names, require
from c2f_jax.faces.detection import find_main_mesh
from c2f_jax.faces.mesh import Mesh
from c2f_jax.faces.pyramid import ImagePyramid
from c2f_jax.faces.template import ALIGNMENT_TOLERANCE, AlignmentTemplate, ByteImage
from c2f_jax.image.geometry import Eyes
from c2f_jax.runtime.threads import map_in_threads

_SAMPLE_SIZE = 16
_MIN_FACE_COUNT = 4  # Fewer faces may match a template by coincidence.
# In IODs: the maximum median error of an aligned set, and the error above which one face in it is
# an outlier. The second also bounds the distance between a sketch's eyes and its photo's.
_CONSISTENCY_TOLERANCE, _OUTLIER_TOLERANCE = 0.06, 0.25
_MIN_ZOOM = 1.07  # A set whose IOD exceeds the default's by this ratio keeps its own template.
_MAX_MISALIGNED_FRACTION = 0.01  # Published datasets, such as CUFSF, have a few misaligned pairs.


@dataclasses.dataclass(frozen=True)
class Aligner:
    """Aligns the images of one set.

    Attributes:
        template: The target. If its `eyes` are None, images are left unchanged.
        consistent: Whether the set already matches `template`, apart from outliers.
    """

    template: AlignmentTemplate
    consistent: bool = True

    @classmethod
    def estimate_alignment[Item](
        cls,
        read_image: Callable[[Item], ByteImage | None],
        items: Sequence[Item],
        default: AlignmentTemplate,
        *,
        keep_template: bool = True,
    ) -> "Aligner":
        """Returns the aligner for `items`, estimated from an evenly spaced sample.

        Args:
            read_image: Returns an item's image, or None to skip it.
            items: The set. It is left unchanged unless over half of the sample has a face.
            default: The target for faces that are not aligned with each other.
            keep_template: Whether a set that is aligned to another template keeps that template.
        """

        def detect_anchors(item: Item) -> tuple[ByteImage, Eyes | None] | None:
            if (image := read_image(item)) is None:
                return None
            mesh = find_main_mesh(pyramid := ImagePyramid(image))
            anchors = mesh.locate_face(pyramid).anchors if mesh else None
            # Only the shape is kept, because a sample of large photos would exhaust the memory.
            return np.empty((*image.shape[:2], 0), np.uint8), anchors

        indices = np.unique(np.linspace(0, len(items) - 1, _SAMPLE_SIZE).astype(int))
        sample = list(filter(None, map_in_threads(detect_anchors, [items[i] for i in indices])))
        faces = [(image, eyes) for image, eyes in sample if eyes]
        if 2 * len(faces) <= len(sample):
            return cls(AlignmentTemplate(default.size, None))

        def is_majority_aligned(template: AlignmentTemplate, tolerance: float) -> bool:
            pairs = ((eyes, template.get_expected_eyes(image)) for image, eyes in faces)
            count = sum(eyes.compute_error(target) < tolerance for eyes, target in pairs if target)
            return len(faces) >= _MIN_FACE_COUNT and 2 * count > len(faces)

        size = statistics.mode((image.shape[0], image.shape[1]) for image, _ in faces)
        median = np.median([eyes for image, eyes in faces if image.shape[:2] == size], axis=0)
        median_eyes, resized = Eyes(*median.round(1).tolist()), default.resize_to(size)
        if is_majority_aligned(AlignmentTemplate(size, median_eyes), _CONSISTENCY_TOLERANCE):
            # `prepare --zoom` makes a tighter crop, which may still be within the tolerance.
            max_iod = _MIN_ZOOM * (resized.eyes or median_eyes).interocular_distance
            is_zoomed = keep_template and median_eyes.interocular_distance > max_iod
            if is_majority_aligned(default, ALIGNMENT_TOLERANCE) and not is_zoomed:
                return cls(resized)
            if keep_template:
                return cls(AlignmentTemplate(size, median_eyes))
        template = default if default.eyes else AlignmentTemplate.make_standard(default.size)
        return cls(template, consistent=False)

    def _find_anchors(
        self, pyramid: ImagePyramid, mesh: Mesh, expected: Eyes | None
    ) -> Eyes | None:
        """Returns the anchors of `mesh`, or None if they are within tolerance of `expected`."""
        tolerance = _OUTLIER_TOLERANCE if self.consistent else ALIGNMENT_TOLERANCE
        if expected and mesh.anchors.compute_error(expected) < tolerance:
            return None
        # The refined landmarks and the pupils may show that the face is no outlier.
        anchors = mesh.refine_landmarks(pyramid).locate_face(pyramid).anchors
        return None if expected and anchors.compute_error(expected) < tolerance else anchors

    def align_image(self, image: ByteImage) -> ByteImage:
        """Returns `image` aligned to `template`, or unchanged if it is within tolerance."""
        if self.template.eyes is None:
            return image
        expected = self.template.get_expected_eyes(image)
        mesh = find_main_mesh(pyramid := ImagePyramid(image), expected)
        require(
            mesh is not None or (self.consistent and expected is not None),
            "no face found; align it with `c2f prepare --eyes`, or give --aligned to use all "
            "images unchanged.",
        )
        anchors = self._find_anchors(pyramid, mesh, expected) if mesh else None
        return image if anchors is None else self.template.align_face(image, anchors)

    def align_pairs(
        self, examples: Sequence[Example], total_count: int = 0
    ) -> tuple[list[Example], list[str]]:
        """Returns `examples` aligned to `template`, and messages that list what was changed.

        Each sketch gets its photo's transform. Raises `InputError` if over 1% of the pairs have a
        sketch that is misaligned with its photo. If `examples` is a subset, that fraction is of
        `total_count`.
        """
        if self.template.eyes is None:
            return list(examples), []

        def align_pair(example: Example) -> tuple[Example, bool, bool]:
            photo, sketch = example.read_originals()
            expected = self.template.get_expected_eyes(photo)
            if (mesh := find_main_mesh(pyramid := ImagePyramid(photo), expected)) is None:
                return example, not (self.consistent and expected), False
            if anchors := self._find_anchors(pyramid, mesh, expected):
                example = example.with_alignment(anchors, self.template.size, self.template.eyes)
            return example, False, _is_misaligned(ImagePyramid(sketch), mesh)

        results = map_in_threads(align_pair, examples)
        misaligned = [example.name for example, _, is_misaligned in results if is_misaligned]
        require(
            len(misaligned) <= _MAX_MISALIGNED_FRACTION * max(len(results), total_count),
            f"the photo and the sketch of {format_names(misaligned)} have their eyes at different "
            "positions; align them with `c2f prepare`, or remove them.",
        )
        examples = [example for example, *_ in results]
        outcomes = {
            "Aligned": [example.name for example in examples if example.alignment],
            "Unchanged, with no face found": [e.name for e, no_face, _ in results if no_face],
            "Kept, though the sketch is misaligned with the photo": misaligned,
        }
        messages = [f"{key}: {format_names(names)}." for key, names in outcomes.items() if names]
        return examples, messages


def estimate_pair_alignment(examples: Sequence[Example], default: AlignmentTemplate) -> Aligner:
    """Returns `Aligner.estimate_alignment` of the photos of `examples`."""
    return Aligner.estimate_alignment(lambda pair: pair.read_originals()[0], examples, default)


def _is_misaligned(sketch: ImagePyramid, photo_mesh: Mesh) -> bool:
    """Returns whether `sketch` has a face whose eyes are far from those of `photo_mesh`."""

    def is_outlier(mesh: Mesh) -> bool:
        distance = abs(mesh.eyes.points - photo_mesh.eyes.points).max()
        return bool(distance >= _OUTLIER_TOLERANCE * photo_mesh.interocular_distance)

    mesh = find_main_mesh(sketch, photo_mesh.anchors)
    return mesh is not None and is_outlier(mesh) and is_outlier(mesh.refine_landmarks(sketch))
