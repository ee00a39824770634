"""Finding the regions of a photo to sketch: each aligned face, or the full frame."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from c2f_jax.errors import require, require_choice
from c2f_jax.faces.detection import find_faces
from c2f_jax.faces.template import AlignmentTemplate, validate_eyes
from c2f_jax.image.geometry import Eyes, get_standard_eyes, resize_and_crop
from c2f_jax.inference.methods import METHODS
from c2f_jax.inference.upscaling import scale_size

Photo = UInt8[np.ndarray, "H W 3"]

FRAMES = ("face", "photo")
MAX_SCALE = 4
MAX_PIXELS = 4096 * 4096

_MAX_FULL_FRAME_PIXELS = 2000 * 1500  # at a scale of 1


class RenderRegion(NamedTuple):
    """A part of a photo, resampled for the model.

    Attributes:
        small: The region at a scale of 1.
        large: The region at the output's scale, or None if that is 1.
        transform: As in `Drawing`.
        faces: None for one aligned face. For a full frame, the faces' anchors in `small`.
        quarter_turns: The rotation that made it upright, which rendering undoes.
    """

    small: Photo
    large: Photo | None
    transform: Float[np.ndarray, "3 3"]
    faces: Sequence[Eyes] | None = None
    quarter_turns: int = 0


def check_render_options(frame: str, scale: float, method: str = "c2f") -> None:
    """Raises `InputError` unless `method` supports this `frame` and `scale`."""
    require_choice("frame", frame, FRAMES)
    require(1 <= scale <= MAX_SCALE, f"scale is {scale:g}; give 1 to {MAX_SCALE}.")
    require_choice("method", method, METHODS)
    require(
        METHODS[method].uses_generator or (frame, scale) == ("face", 1),
        f"the {method} method draws only aligned faces, at a scale of 1; use c2f or coarse.",
    )


def find_regions(
    photo: Photo,
    template: AlignmentTemplate,
    frame: str,
    scale: float,
    aligned: bool,
    eyes: Eyes | None = None,
) -> list[RenderRegion]:
    """Returns the regions that `draw` sketches, for its arguments. `eyes` skips face detection."""
    check_render_options(frame, scale)
    if aligned:
        size = template.size if frame == "face" else (photo.shape[0], photo.shape[1])
        return [_make_resized_region(photo, size, scale, None if frame == "face" else ())]
    if eyes:
        faces = [validate_eyes(photo, eyes)]
    elif frame == "face":
        faces = template.find_anchors(photo)
    else:
        faces = [face.anchors for face in find_faces(photo)]
    target = template.eyes or get_standard_eyes(template.size)
    if frame == "photo":
        return [_make_full_frame(photo, faces, target.interocular_distance, scale)] if faces else []
    small = AlignmentTemplate(template.size, target)
    large = small.resize_to(scale_size(small.size, scale))
    return [
        RenderRegion(
            small.align_face(photo, anchors),
            None if scale == 1 else large.align_face(photo, anchors),
            _compute_similarity_matrix(anchors, large.eyes),
        )
        for anchors in faces
    ]


def _make_resized_region(
    photo: Photo, size: tuple[int, int], scale: float, faces: Sequence[Eyes] | None
) -> RenderRegion:
    output_size, unit_points = scale_size(size, scale), Eyes(0, 0, 1, 0)
    require(
        math.prod(output_size) <= MAX_PIXELS,
        f"the sketch would be {output_size[1]}x{output_size[0]}, over {MAX_PIXELS / 1e6:.1f} "
        "megapixels; lower the scale, or scale the photo down.",
    )
    source = AlignmentTemplate((photo.shape[0], photo.shape[1]), unit_points)
    transform = _compute_similarity_matrix(unit_points, source.resize_to(output_size).eyes)
    large = None if scale == 1 else resize_and_crop(photo, output_size)
    return RenderRegion(resize_and_crop(photo, size), large, transform, faces)


def _make_full_frame(
    photo: Photo, faces: Sequence[Eyes], interocular_distance: float, scale: float
) -> RenderRegion:
    """Returns the photo upright, scaled so that its median face has this interocular distance."""
    zoom = interocular_distance / statistics.median(eyes.interocular_distance for eyes in faces)
    max_pixels = min(_MAX_FULL_FRAME_PIXELS, 0.99 * MAX_PIXELS / scale**2)
    size = scale_size(photo.shape, min(zoom, math.sqrt(max_pixels / math.prod(photo.shape[:2]))))
    region = _make_resized_region(photo, size, scale, None)
    turns = round(np.angle(np.diff(faces[0].points).item()) / (np.pi / 2)) % 4
    small = np.rot90(region.small, turns)
    large = None if region.large is None else np.rot90(region.large, turns)
    old_centre, new_centre = (complex(x.shape[1] - 1, x.shape[0] - 1) / 2 for x in (photo, small))
    factor = size[0] / len(photo) * (-1j) ** turns
    upright = [Eyes.from_points(new_centre + factor * (eyes.points - old_centre)) for eyes in faces]
    return RenderRegion(small, large, region.transform, upright, turns)


def _compute_similarity_matrix(source: Eyes, target: Any) -> Float[np.ndarray, "3 3"]:
    """Returns the rotation, scaling and translation that map `source` to `target`."""
    factor = np.diff(target.points).item() / np.diff(source.points).item()
    shift = target.points[0] - factor * source.points[0]
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]]
    )
