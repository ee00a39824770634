"""Soft masks of facial regions, rasterised from landmarks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from c2f_jax.faces.mesh import Mesh

Mask = Float[np.ndarray, "H W"]

# MediaPipe's landmark indices along the contour of each region.
_OPEN_MOUTH = (78, 80, 81, 82, 13, 312, 311, 310, 308, 318, 402, 317, 14, 87, 178, 88)
_LIPS = (61, 40, 37, 0, 267, 270, 291, 321, 314, 17, 84, 91)
_EYES = (33, 161, 159, 157, 133, 154, 145, 163), (362, 384, 386, 388, 263, 390, 374, 381)
_NOSE = (129, 49, 4, 279, 358, 327, 2, 98)
_OVAL = (10, 297, 284, 389, 454, 361, 397, 379, 400, 152, 176, 150, 172, 132, 234, 162, 54, 67)
_SUPERSAMPLING = 4  # for anti-aliasing


class Regions(NamedTuple):
    """Masks that are 1 inside a region, and 0 outside.

    Attributes:
        mouth: The area between the lips.
        eyes: The area between the eyelids.
        skin: The face, without a margin along its contour and around the eyes, nostrils and lips.
    """

    mouth: Mask
    eyes: Mask
    skin: Mask

    @classmethod
    def from_mesh(cls, mesh: Mesh, size: tuple[int, int]) -> "Regions":
        """Returns the masks of `mesh` in an image of `size`, which is (height, width)."""

        def fill_polygons(*contours: tuple[int, ...]) -> Mask:
            canvas = Image.new("F", (size[1] * _SUPERSAMPLING, size[0] * _SUPERSAMPLING))
            for contour in contours:
                points = (mesh.points[list(contour)] + 0.5 + 0.5j) * _SUPERSAMPLING
                ImageDraw.Draw(canvas).polygon([(p.real, p.imag) for p in points], fill=1)
            return np.asarray(canvas.reduce(_SUPERSAMPLING))

        sigma = 0.06 * mesh.interocular_distance
        features = np.clip(4 * gaussian_filter(fill_polygons(*_EYES, _NOSE, _LIPS), sigma), 0, 1)
        face = np.clip(4 * gaussian_filter(fill_polygons(_OVAL), sigma) - 3, 0, 1)
        return cls(fill_polygons(_OPEN_MOUTH), fill_polygons(*_EYES), face * (1 - features))
