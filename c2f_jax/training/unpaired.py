"""Training on photos without sketches.

The initial model sketches each photo, `retouch` corrects the result, and that is the target.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import jax
import numpy as np
import tqdm

from c2f_jax.data.dataset import Example
from c2f_jax.errors import InputError, require
from c2f_jax.faces.detection import find_main_mesh
from c2f_jax.faces.mesh import Mesh
from c2f_jax.faces.pyramid import ImagePyramid
from c2f_jax.faces.regions import Regions
from c2f_jax.faces.segmentation import compute_person_mask
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image import padding
from c2f_jax.image.conversion import as_bytes, as_float
from c2f_jax.image.geometry import Eyes
from c2f_jax.image.paper import estimate_paper_tone
from c2f_jax.inference.model import Model
from c2f_jax.inference.serialization import DamagedFileError, read_archive, write_archive
from c2f_jax.migrations import PSEUDO_SKETCHES_FORMAT, check_format
from c2f_jax.training.retouch import retouch_sketch

TARGETS_FILE = "pseudo-sketches.npz"

_MIN_FACE_SCALE = 0.6  # Relative to the template. A smaller face would be blurred by upscaling.
_MAX_UNCERTAIN_FRACTION = 0.06  # Of pixels whose person probability is between 0.2 and 0.8.

_compute_person_mask = jax.jit(compute_person_mask)


def make_pseudo_pairs(
    photos: Sequence[Example],
    template: AlignmentTemplate,
    load_teacher: Callable[[], Model],
    workdir: Path,
) -> list[Example]:
    """Returns a pair, aligned to `template`, for each of `photos` that shows a clear face.

    The sketches are cached in `workdir`, so that a resumed run has the same ones.
    """
    path = workdir / TARGETS_FILE
    try:
        sketches = read_archive(path)
        check_format(int(sketches.pop("format")), PSEUDO_SKETCHES_FORMAT, path)
    except FileNotFoundError:
        sketches = {}
    except (DamagedFileError, KeyError) as error:
        raise InputError(f"{path} is damaged; delete it to have it written again.") from error
    pairs, get_teacher, cached_count = [], functools.cache(load_teacher), len(sketches)
    for example in tqdm.tqdm(photos, unit="photo", disable=None):
        if (photo := _align_main_face(example.read()[0], template)) is None:
            continue
        if (digest := example.photo_digest) not in sketches:
            sketches[digest] = _make_target(photo, template, get_teacher(), example.style)
        if sketches[digest].size:
            read = functools.partial(tuple, (photo, sketches[digest]))
            pairs.append(dataclasses.replace(example, read=read, whole=False))
    require(bool(pairs), "none of the photos shows one clear face; check --photos.")
    if len(sketches) > cached_count and jax.process_index() == 0:
        write_archive(path, sketches | {"format": PSEUDO_SKETCHES_FORMAT}, compress=True)
    return pairs


def _align_main_face(photo: np.ndarray, template: AlignmentTemplate) -> np.ndarray | None:
    """Returns the aligned face with replicated edges, or None if none is large enough."""
    mesh, eyes = find_main_mesh(pyramid := ImagePyramid(photo)), template.eyes
    if (
        not (mesh and eyes)
        or mesh.interocular_distance / eyes.interocular_distance < _MIN_FACE_SCALE
    ):
        return None
    anchors = mesh.refine_landmarks(pyramid).locate_face(pyramid).anchors
    face = as_float(template.align_face(photo, anchors))[None]
    return as_bytes(padding.replicate_edges(face, padding.find_content_mask(face))[0])


def _make_target(
    photo: np.ndarray, template: AlignmentTemplate, teacher: Model, style: str
) -> np.ndarray:
    """Returns the retouched sketch, or an empty array if the person mask is uncertain."""
    pixels, pyramid = as_float(photo), ImagePyramid(photo)
    masks = np.asarray(_compute_person_mask(np.stack([pixels, pixels[:, ::-1]])))[..., 0]
    mask = (masks[0] + masks[1, :, ::-1]) / 2
    mesh = Mesh.fit_at_eyes(pyramid, cast(Eyes, template.eyes)).refine_landmarks(pyramid)
    regions = Regions.from_mesh(mesh, template.size)
    if np.mean(abs(mask - 0.5) < 0.3) > _MAX_UNCERTAIN_FRACTION or not (regions.skin > 0.5).any():
        return np.empty(0, np.uint8)
    sketch = teacher.draft(photo, style=style if style in teacher.styles else None)
    return as_bytes(
        retouch_sketch(sketch, pixels, regions, mask, estimate_paper_tone(sketch).item())
    )
