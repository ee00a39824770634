"""Rotated and scaled square crops of an image: the inputs of the face networks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, UInt8
from PIL import Image


class Crop(NamedTuple):
    """A square in an image: its centre, and the vector along its top edge from left to right."""

    center: complex
    edge: complex

    def to_image_points(self, xy: Float[np.ndarray, "*N 2"]) -> Complex[np.ndarray, "*N"]:
        """Maps `xy` from the crop's coordinates, in [0, 1], to the image's."""
        return self.center + self.edge * (xy[..., 0] + 1j * xy[..., 1] - (0.5 + 0.5j))


class ImagePyramid:
    """An image with lazy 2x reductions, so that the cost of a crop is independent of its size."""

    def __init__(self, image: UInt8[np.ndarray, "H W *C"]) -> None:
        self.height, self.width = image.shape[:2]
        self._levels = [Image.fromarray(image)]
        # The networks miss underexposed faces, so crops are divided by the maximum pixel value.
        stride = max(self.height, self.width) // 64 + 1
        self._max_value = max(int(image[::stride, ::stride].max()), 1)

    def extract_crop(self, crop: Crop, side: int) -> Float[np.ndarray, "side side 3"]:
        """Returns `crop` resampled to `side` pixels, in [0, 1], with 1 outside the image."""
        level = max(int(np.log2(abs(crop.edge) / side)), 0)
        while len(self._levels) <= level:
            self._levels.append(self._levels[-1].reduce(2))
        image, step = self._levels[level], crop.edge / side / 2**level
        # Pillow's origin is the corner of the top left pixel, not its centre.
        corner = (crop.center + (1 - crop.edge) * (0.5 + 0.5j)) / 2**level
        square = image.transform(
            (side, side),
            Image.Transform.AFFINE,
            (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag),
            Image.Resampling.BILINEAR,
            fillcolor=(self._max_value,) * len(image.mode),
        )
        return np.asarray(square.convert("RGB")) / np.float32(self._max_value)

    def contains_points(self, points: Complex[np.ndarray, " N"]) -> bool:
        """Returns whether all `points` are inside the image."""
        x, y = points.real, points.imag
        return bool(((x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)).all())
