"""The landmarks of one face: MediaPipe's 468-point mesh, the pupils, and alignment anchors."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from c2f_jax.faces.networks import IRIS, MESH
from c2f_jax.faces.pyramid import Crop, ImagePyramid
from c2f_jax.image.geometry import Eyes

# The side of the networks' training crops, relative to the width of the face and of the eye.
FACE_CROP_SCALE, _EYE_CROP_SCALE = 1.5, 2.3
_EYE_CORNERS = np.array([[33, 133], [362, 263]])  # landmark indices, from the image's left
_FOREHEAD, _CHIN, _EARS = 10, 152, [234, 454]
_IOD_PER_FACE_HEIGHT = 0.39  # for a frontal face, whose height is from forehead to chin
# Over this range of yaw, the anchors are interpolated from the pupils to their frontal estimate.
_YAW_DEGREES = (12, 30)


class Face(NamedTuple):
    """A detected face.

    Attributes:
        eyes: The pupils.
        anchors: The two points that alignment maps to a template's eyes. They equal `eyes` for a
            frontal face. At a large yaw they estimate the pupils of the frontal pose, so that the
            aligned face is centred and has the same size.
    """

    eyes: Eyes
    anchors: Eyes


class Mesh(NamedTuple):
    """The landmarks of a face.

    Attributes:
        points: Their positions in the image.
        depths: Their distances from the camera, in pixels, up to an additive constant.
        logit: The network's confidence that a face is present.
    """

    points: Complex[np.ndarray, "468"]
    depths: Float[np.ndarray, "468"]
    logit: float

    @classmethod
    def fit_in_crop(cls, pyramid: ImagePyramid, crop: Crop) -> "Mesh":
        """Runs the mesh network on `crop`, in which the face must be roughly upright."""
        landmarks, logit = MESH(pyramid.extract_crop(crop, MESH.side))
        landmarks = landmarks.reshape(-1, 3) / MESH.side
        return cls(crop.to_image_points(landmarks), landmarks[:, 2] * abs(crop.edge), logit.item())

    @classmethod
    def fit_at_eyes(cls, pyramid: ImagePyramid, eyes: Eyes) -> "Mesh":
        """Runs the mesh network on the crop of a frontal face that has these `eyes`."""
        left, right = eyes.points
        center = (left + right) / 2 + 0.45j * (right - left)
        return cls.fit_in_crop(pyramid, Crop(center, 4 * (right - left)))

    def refine_landmarks(self, pyramid: ImagePyramid) -> "Mesh":
        """Runs the mesh network again, on the oriented bounding square of `points`."""
        x_axis = self.x_axis
        upright = self.points / x_axis
        low, high = (complex(end(upright.real), end(upright.imag)) for end in (np.min, np.max))
        side = FACE_CROP_SCALE * max((high - low).real, (high - low).imag)
        return self.fit_in_crop(pyramid, Crop(x_axis * (low + high) / 2, x_axis * side))

    @property
    def eyes(self) -> Eyes:
        """The midpoints of each eye's corners, which are within about 0.08 IOD of the pupils."""
        return Eyes.from_points(self.points[_EYE_CORNERS].mean(1))

    @property
    def x_axis(self) -> complex:
        """The unit normal of the chin-forehead line. The eye line degenerates in a profile."""
        up = self.points[_FOREHEAD] - self.points[_CHIN]
        return complex(1j * up / abs(up))

    @property
    def interocular_distance(self) -> float:
        """The IOD in a frontal pose, estimated from the face's height in 3D."""
        xy, z = (values[_FOREHEAD] - values[_CHIN] for values in (self.points, self.depths))
        return _IOD_PER_FACE_HEIGHT * float(np.hypot(abs(xy), z))

    def locate_face(self, pyramid: ImagePyramid) -> Face:
        """Returns the pupils from the iris network, and the anchors derived from them."""
        pupils = np.zeros(2, complex)
        # The network was trained on one eye, so the crop of the other is mirrored.
        for index, flip in enumerate((1, -1)):
            left, right = self.points[_EYE_CORNERS[index]]
            crop = Crop((left + right) / 2, _EYE_CROP_SCALE * (right - left))
            x, y = IRIS(pyramid.extract_crop(crop, IRIS.side)[:, ::flip])[1][0, :2] / IRIS.side
            pupils[index] = crop.to_image_points(np.array([0.5 + flip * (x - 0.5), y]))
        return Face(Eyes.from_points(pupils), self._compute_anchors(pupils))

    @property
    def anchors(self) -> Eyes:
        """`Face.anchors` without the iris network, to the accuracy of `eyes`."""
        return self._compute_anchors(self.eyes.points)

    def _compute_anchors(self, pupils: Complex[np.ndarray, "2"]) -> Eyes:
        xy, z = (np.diff(x[_EYE_CORNERS].mean(1)).item() for x in (self.points, self.depths))
        weight = np.interp(np.degrees(np.arctan2(abs(z), abs(xy))), _YAW_DEGREES, (0, 1))
        shift = 0.7 * ((self.points[_EARS].mean() - pupils.mean()) / self.x_axis).real
        offsets = shift + self.interocular_distance * np.array([-0.5, 0.5])
        frontal = pupils.mean() + self.x_axis * offsets
        return Eyes.from_points(pupils + weight * (frontal - pupils))
