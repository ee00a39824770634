"""Alignment templates: an image size, and the eye positions of an aligned face."""

import dataclasses
import math

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import UInt8

from c2f_jax.errors import require
from c2f_jax.faces.detection import FACE_LOGIT, find_faces
from c2f_jax.faces.mesh import Mesh
from c2f_jax.faces.pyramid import ImagePyramid
from c2f_jax.image.conversion import as_bytes, as_image
from c2f_jax.image.geometry import CUFS_SIZE, Eyes, align_image, get_standard_eyes

ByteImage = UInt8[np.ndarray, "rows columns *C"]

# In IODs. Training augments with larger shifts, so resampling below this would only add blur.
ALIGNMENT_TOLERANCE = 0.13


@dataclasses.dataclass(frozen=True)
class AlignmentTemplate:
    """The geometry of a set of aligned images.

    Attributes:
        size: Their height and width.
        eyes: Their eye positions. None if they are not faces, or not aligned with each other.
    """

    size: tuple[int, int]
    eyes: Eyes | None

    @classmethod
    def make_standard(cls, size: tuple[int, int] = CUFS_SIZE) -> "AlignmentTemplate":
        """Returns CUFS's template, scaled to `size`."""
        return cls(size, get_standard_eyes(size))

    @classmethod
    def from_photos(cls, photos: ArrayLike) -> "AlignmentTemplate":
        """Estimates the template from the mean of `photos`, which are [M, H, W, C] floats."""
        mean = as_bytes(np.mean(np.asarray(photos), axis=0))
        size = mean.shape[0], mean.shape[1]
        return cls(size, next(iter(cls.make_standard(size).find_anchors(as_image(mean))), None))

    def resize_to(self, size: tuple[int, int]) -> "AlignmentTemplate":
        """Returns the template of the same images after `resize_and_crop` to `size`."""
        if self.eyes is None or size == self.size:
            return AlignmentTemplate(size, self.eyes)
        old, new = (complex(width - 1, height - 1) / 2 for height, width in (self.size, size))
        scale = max(size[0] / self.size[0], size[1] / self.size[1])
        return AlignmentTemplate(size, Eyes.from_points(new + scale * (self.eyes.points - old)))

    def get_expected_eyes(self, image: ByteImage) -> Eyes | None:
        """Returns `eyes` scaled to the size of `image`, or None if the aspect ratios differ."""
        height, width = image.shape[:2]
        same_aspect = math.isclose(height / width, self.size[0] / self.size[1], rel_tol=0.02)
        return self.resize_to((height, width)).eyes if same_aspect else None

    def is_aligned(self, image: ByteImage) -> bool:
        """Returns whether `image` has this `size` and, unless `eyes` is None, a face at `eyes`."""
        if image.shape[:2] != self.size or self.eyes is None:
            return image.shape[:2] == self.size
        mesh = Mesh.fit_at_eyes(ImagePyramid(image), self.eyes)
        error = mesh.anchors.compute_error(self.eyes)
        return mesh.logit > FACE_LOGIT and error < ALIGNMENT_TOLERANCE

    def find_anchors(self, image: ByteImage) -> list[Eyes]:
        """Returns each face's anchors, largest first, or `[eyes]` if `image` is already aligned."""
        if self.is_aligned(image):
            return [self.eyes or get_standard_eyes(self.size)]
        faces = find_faces(image)
        expected = self.eyes if faces and image.shape[:2] == self.size else None
        if expected and faces[0].eyes.compute_error(expected) < ALIGNMENT_TOLERANCE:
            return [expected]
        return [face.anchors for face in faces]

    def align_face(self, image: ByteImage, anchors: Eyes) -> ByteImage:
        """Returns `image` warped to `size` by the similarity that maps `anchors` to `eyes`."""
        return align_image(image, anchors, self.size, target=self.eyes)


def align_faces(image: ArrayLike, size: tuple[int, int] = CUFS_SIZE) -> list[ByteImage]:
    """Detects the faces in a photo or a sketch, and aligns each for `Model.sketch`.

    Args:
        image: [H, W], [H, W, 3] or [H, W, 4], as floats in [0, 1] or unsigned integers.
        size: The height and width of the results. For a model, pass its `size`.

    Returns:
        One uint8 image per face, largest first, which is empty if there is no face. An image that
        is already aligned at `size` is returned unchanged. Pixels outside `image` are white.
    """
    pixels, template = as_image(image), AlignmentTemplate.make_standard((size[0], size[1]))
    return [template.align_face(pixels, anchors) for anchors in template.find_anchors(pixels)]


def validate_eyes(image: ByteImage, eyes: Eyes) -> Eyes:
    """Returns user-supplied `eyes`. Raises `InputError` if they are out of bounds or swapped."""
    pyramid, offset = ImagePyramid(image), np.diff(eyes.points).item()
    require(
        pyramid.contains_points(eyes.points) and abs(offset) >= 2,
        f"the eyes {tuple(eyes)} must be at least 2 pixels apart, and inside the "
        f"{pyramid.width}x{pyramid.height} image.",
    )
    if offset.real < -abs(offset.imag):
        swapped = Mesh.fit_at_eyes(pyramid, Eyes.from_points(eyes.points[::-1]))
        require(
            Mesh.fit_at_eyes(pyramid, eyes).logit > max(swapped.logit, FACE_LOGIT),
            f"the eyes {tuple(eyes)} would rotate the face by 180 degrees; give the eye on the "
            "image's left first.",
        )
    return eyes
