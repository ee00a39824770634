"""Aligning, resizing and cropping uint8 images. Every `size` is (height, width)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, UInt8
from PIL import Image, ImageOps

from c2f_jax.image.padding import mask_padding

CUFS_SIZE = (250, 200)


class Eyes(NamedTuple):
    """The centres of a face's eyes, in pixels. Left is the image's left."""

    left_x: float
    left_y: float
    right_x: float
    right_y: float

    @classmethod
    def from_points(cls, points: Complex[np.ndarray, "2"]) -> "Eyes":
        """Returns the `Eyes` with these `points`."""
        return cls(*(float(part) for point in points for part in (point.real, point.imag)))

    @property
    def points(self) -> Complex[np.ndarray, "2"]:
        """The eyes as x + iy, so that rotating and scaling them is one multiplication."""
        return np.array([complex(*self[:2]), complex(*self[2:])])

    @property
    def interocular_distance(self) -> float:
        """The distance between the eyes, in pixels."""
        return abs(complex(*self[2:]) - complex(*self[:2]))

    def compute_error(self, expected: "Eyes") -> float:
        """Returns the larger per-eye distance from `expected`, over its interocular distance."""
        return float(abs(self.points - expected.points).max() / expected.interocular_distance)


def get_standard_eyes(size: tuple[int, int] = CUFS_SIZE) -> Eyes:
    """Returns the eye positions of CUFS's alignment, scaled to `size`."""
    height, width = size
    return Eyes(0.375 * width, height / 2, 0.625 * width, height / 2)


def align_image(
    image: UInt8[np.ndarray, "rows columns *C"],
    eyes: Eyes,
    size: tuple[int, int] = CUFS_SIZE,
    *,
    target: Eyes | None = None,
) -> UInt8[np.ndarray, "H W *C"]:
    """Returns `image` under the similarity transform that maps `eyes` to `target`, at `size`.

    `target` defaults to `get_standard_eyes(size)`. Output pixels that lie outside `image` are
    padding, as `c2f_jax.image.padding` encodes it.
    """
    target = target or get_standard_eyes(size)
    if eyes == target and image.shape[:2] == size:
        return image
    # Pillow's coordinates start at a pixel's corner, and those of `Eyes` at its centre.
    step = np.diff(eyes.points).item() / np.diff(target.points).item()
    origin = eyes.points[0] + (0.5 + 0.5j) - step * (target.points[0] + (0.5 + 0.5j))
    corners = origin + step * np.array([0, size[1], 1j * size[0], size[1] + 1j * size[0]])
    zoom, margin = 1 / abs(step), 4 * max(abs(step), 1)
    xy, bounds = np.stack([corners.real, corners.imag], axis=1), np.array(image.shape[1::-1])
    low = np.clip(xy.min(0) - margin, 0, bounds - 1).astype(int)
    high = np.clip(xy.max(0) + margin, low + 1, bounds).astype(int)

    # Pillow's affine transform does not anti-alias, so the image is resized before it is rotated.
    scaled_size = np.maximum(np.rint((high - low) * zoom), 1).astype(int)
    scaled = resize_image(image[low[1] : high[1], low[0] : high[0]], tuple(scaled_size[::-1]))
    xy = (xy - low) * scaled_size / (high - low)
    matrix = np.c_[(xy[1] - xy[0]) / size[1], (xy[2] - xy[0]) / size[0], xy[0]]
    transform = size[::-1], Image.Transform.AFFINE, matrix.ravel().tolist()
    inside = Image.new("1", tuple(scaled_size), 1).transform(*transform)
    aligned = Image.fromarray(scaled).transform(*transform, Image.Resampling.BICUBIC)
    return mask_padding(np.asarray(aligned), np.asarray(inside))


def resize_image(
    image: UInt8[np.ndarray, "rows columns *C"], size: tuple[int, int]
) -> UInt8[np.ndarray, "H W *C"]:
    """Returns `image` resized to `size`, with a Lanczos filter."""
    return np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.LANCZOS))


def resize_and_crop(
    image: UInt8[np.ndarray, "rows columns *C"], size: tuple[int, int]
) -> UInt8[np.ndarray, "H W *C"]:
    """Returns the centre crop of `image`, resized to cover `size` at its own aspect ratio."""
    return np.asarray(ImageOps.fit(Image.fromarray(image), size[::-1], Image.Resampling.LANCZOS))


def crop_window(
    image: UInt8[np.ndarray, "rows columns *C"],
    size: tuple[int, int],
    position: Sequence[float] | np.ndarray = (0.5, 0.5),
) -> UInt8[np.ndarray, "H W *C"]:
    """Returns a crop of `size` at `position`, from (0, 0), the top left, to (1, 1)."""
    max_offset = np.subtract(image.shape[:2], size)
    return crop_at(image, size, np.rint(max_offset * position).astype(int).tolist())


def crop_at(image: np.ndarray, size: Sequence[int], corner: Sequence[int]) -> np.ndarray:
    """Returns the crop of `size` that starts at (row, column) `corner`, replicating the edges."""
    for axis, (side, start) in enumerate(zip(size, corner, strict=True)):
        image = image.take(range(start, start + side), axis, mode="clip")
    return image
