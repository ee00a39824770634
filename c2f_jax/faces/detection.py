"""Multi-scale face detection, in images that may be rotated by a multiple of 90 degrees."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from c2f_jax.faces.mesh import FACE_CROP_SCALE, Face, Mesh
from c2f_jax.faces.networks import DETECTOR
from c2f_jax.faces.pyramid import Crop, ImagePyramid
from c2f_jax.image.conversion import as_image
from c2f_jax.image.geometry import CUFS_SIZE, Eyes, get_standard_eyes
from c2f_jax.runtime.threads import THREAD_COUNT

# The minimum IOD: in pixels, as a fraction of sqrt(height * width), and as a fraction of the
# largest face's. The last excludes people in the background, and ends a portrait's search early.
_MIN_IOD, _MIN_IOD_OF_IMAGE, _MIN_IOD_OF_LARGEST = 14, 1 / 200, 1 / 8
# The largest tile side, in IODs, at which the detector finds a face in a photo and in a sketch.
_MAX_PHOTO_TILE, _MAX_SKETCH_TILE = 44, 28
_FACE_WIDTH = 2.6  # in IODs
# In IODs: how far a mesh may move from an initial guess, and the step at which it has converged.
_MAX_DRIFT, _CONVERGENCE_TOLERANCE, _MAX_ITERATIONS = 0.45, 0.1, 3
# From this face count on, the detector misses some, and runs again on tiles of these sides in IODs.
_MIN_CROWD_COUNT, _CROWD_TILES = 6, (16, 11)
_SCALE_STEP = 4  # the ratio of successive tile sides
_GRID_SIDE = 48  # The detector predicts one box per cell of a square grid.

# Thresholds on the detector's logit: for a candidate, and for a profile, which the mesh rejects.
_CANDIDATE_LOGIT, _PROFILE_LOGIT = -0.4, 0.8
_MAX_PROFILE_IOD = 0.25  # as a fraction of the box's width
# Thresholds on the mesh's logit: to refine it, to accept it, and to skip other orientations.
_REFINE_LOGIT, FACE_LOGIT, _CONFIDENT_LOGIT = -5.0, 4.0, 15.0
_DETECTOR_WEIGHT = 3  # of the detector's logit in its sum with the mesh's
# The log prior of each orientation, which is the direction of an upright face's x axis.
_ORIENTATION_PRIORS = {1: 0.0, 1j: -4.0, -1j: -4.0, -1: -6.0}

_DETECTOR_POOL = ThreadPoolExecutor(THREAD_COUNT)  # Persistent, as each thread loads the network.


class _Box(NamedTuple):
    logit: float
    crop: Crop  # the input of the mesh network
    is_profile: bool


def find_eyes(image: ArrayLike) -> list[Eyes]:
    """Returns the pupils of each face, largest first. `image` is as in `align_faces`."""
    return [face.eyes for face in find_faces(image)]


def find_faces(image: ArrayLike) -> list[Face]:
    """Returns each face whose pupils are inside `image`, largest first."""
    pyramid = ImagePyramid(as_image(image))
    faces = (mesh.locate_face(pyramid) for mesh in _find_meshes(pyramid))
    return [face for face in faces if pyramid.contains_points(face.eyes.points)]


def find_main_mesh(pyramid: ImagePyramid, guess: Eyes | None = None) -> Mesh | None:
    """Returns the face near `guess`, or else the largest face, or None.

    In an image with CUFS's aspect ratio, `guess` defaults to the standard eye positions. An
    accurate `guess` costs one call of the mesh network, and none of the detector.
    """
    size = pyramid.height, pyramid.width
    if guess is None and math.isclose(size[0] / size[1], CUFS_SIZE[0] / CUFS_SIZE[1], rel_tol=0.02):
        guess = get_standard_eyes(size)
    if guess and min(size) >= 2 * _MIN_IOD:
        # The first fit is biased towards `guess`, so a second must confirm it unless confident.
        mesh, previous = Mesh.fit_at_eyes(pyramid, guess), guess
        for iteration in range(_MAX_ITERATIONS):
            if mesh.logit < 2 * FACE_LOGIT or mesh.anchors.compute_error(guess) > _MAX_DRIFT:
                break
            converged = mesh.anchors.compute_error(previous) < _CONVERGENCE_TOLERANCE
            if converged and (iteration or mesh.logit > _CONFIDENT_LOGIT):
                return mesh
            mesh, previous = mesh.refine_landmarks(pyramid), mesh.anchors
    return next(iter(_find_meshes(pyramid, stop_early=True)), None)


def _find_meshes(pyramid: ImagePyramid, *, stop_early: bool = False) -> list[Mesh]:
    """Returns meshes, largest first. `stop_early` stops at the first scale that has a face."""
    short, long = sorted((pyramid.height, pyramid.width))
    min_iod = max(_MIN_IOD, _MIN_IOD_OF_IMAGE * math.sqrt(short * long))
    if short < 2 * _MIN_IOD:
        return []
    # The first tile leaves a margin around a face that fills the image.
    side, overlap, x_axis = max(FACE_CROP_SCALE * short, long), 0.0, 1 + 0j
    meshes: list[Mesh] = []
    while True:
        if meshes:
            meshes += _detect_new_meshes(pyramid, side * x_axis, overlap, meshes)
        else:
            x_axis, meshes = _search_orientations(pyramid, side, overlap)
        min_iod = max([min_iod, *(_MIN_IOD_OF_LARGEST * m.interocular_distance for m in meshes)])
        if side <= _MAX_PHOTO_TILE * min_iod or (stop_early and meshes):
            break
        # With this overlap, a face too small for this scale is wholly inside a tile of the next.
        overlap = _FACE_WIDTH * side / _MAX_SKETCH_TILE
        side = max(side / _SCALE_STEP, _MAX_PHOTO_TILE * min_iod)
    if len(meshes) >= _MIN_CROWD_COUNT and not stop_early:
        iod = max(float(np.median([mesh.interocular_distance for mesh in meshes])), min_iod)
        for scale in _CROWD_TILES:
            meshes += _detect_new_meshes(pyramid, scale * iod * x_axis, _FACE_WIDTH * iod, meshes)
    meshes.sort(key=lambda mesh: -mesh.interocular_distance)
    return [mesh for mesh in meshes if mesh.interocular_distance >= min_iod]


def _search_orientations(
    pyramid: ImagePyramid, side: float, overlap: float
) -> tuple[complex, list[Mesh]]:
    """Returns the orientation of the most confident face, and the meshes in that orientation."""
    detections, scores = {}, {}
    for x_axis, prior in _ORIENTATION_PRIORS.items():
        detections[x_axis] = _detect_new_meshes(pyramid, side * x_axis, overlap, [])
        scores[x_axis] = max((mesh.logit + prior for mesh in detections[x_axis]), default=-math.inf)
        if scores[x_axis] > _CONFIDENT_LOGIT:
            break
    meshes = detections[best_axis := max(scores, key=scores.__getitem__)]
    if not meshes:
        return best_axis, []
    # The detector finds some faces at 90 degrees but misses others, so the mesh's own axis decides.
    mesh_axis = max(meshes, key=lambda mesh: mesh.logit).x_axis
    if (x_axis := min(_ORIENTATION_PRIORS, key=lambda axis: abs(axis - mesh_axis))) != best_axis:
        meshes += _detect_new_meshes(pyramid, side * x_axis, overlap, meshes)
    return x_axis, meshes


def _compute_tile_centers(length: int, side: float, overlap: float) -> np.ndarray:
    """Returns centres of tiles that cover `length` pixels and overlap by at least `overlap`."""
    extent = max(length - side, 0)
    return (length - 1 + np.linspace(-extent, extent, math.ceil(extent / (side - overlap)) + 1)) / 2


def _detect_new_meshes(
    pyramid: ImagePyramid, edge: complex, overlap: float, known: list[Mesh]
) -> list[Mesh]:
    """Runs the detector on tiles with this `edge`, and returns verified faces not in `known`."""
    xs, ys = (_compute_tile_centers(n, abs(edge), overlap) for n in (pyramid.width, pyramid.height))
    tiles = [Crop(complex(x, y), edge) for x in xs for y in ys]
    inputs = (2 * pyramid.extract_crop(tile, DETECTOR.side) - 1 for tile in tiles)
    results = zip(tiles, _DETECTOR_POOL.map(DETECTOR, inputs), strict=True)
    boxes = [box for tile, outputs in results for box in _decode_boxes(tile, *outputs)]
    meshes, occupied = [], [(mesh.points.mean(), mesh.interocular_distance) for mesh in known]

    def is_new(center: complex) -> bool:
        return all(abs(center - other) > radius for other, radius in occupied)

    for box in sorted(boxes, key=lambda box: -box.logit):
        mesh = _verify_box(pyramid, box) if is_new(box.crop.center) else None
        if mesh and is_new(mesh.points.mean()):
            meshes.append(mesh)
            occupied.append((mesh.points.mean(), mesh.interocular_distance))
    return meshes


def _verify_box(pyramid: ImagePyramid, box: _Box) -> Mesh | None:
    """Returns the mesh in `box`, or None if `box` is a false positive."""
    mesh = Mesh.fit_in_crop(pyramid, box.crop)
    if mesh.logit > _REFINE_LOGIT:
        refined = mesh.refine_landmarks(pyramid)
        if refined.logit + _DETECTOR_WEIGHT * box.logit > FACE_LOGIT:
            return refined
    is_profile = box.is_profile and box.logit > _PROFILE_LOGIT
    return mesh._replace(logit=FACE_LOGIT) if is_profile else None


def _decode_boxes(tile: Crop, offsets: np.ndarray, logits: np.ndarray) -> Iterator[_Box]:
    """Yields candidates by non-maximum suppression, each the mean of its cluster of cells."""
    logits = logits.ravel()
    cells = np.flatnonzero(logits > _CANDIDATE_LOGIT)
    # Each cell predicts its box's centre and size, then both eyes, the nose and the mouth.
    offsets = offsets.reshape(len(logits), -1, 2)[cells] / DETECTOR.side
    origins = (np.stack(divmod(cells, _GRID_SIDE)[::-1], axis=1) + 0.5) / _GRID_SIDE
    centers, _, left, right, _, mouths = tile.to_image_points(origins[:, None] + offsets[:, :6]).T
    widths = offsets[:, 1].max(1) * abs(tile.edge)
    edges = FACE_CROP_SCALE * widths * 1j * np.exp(1j * np.angle((left + right) / 2 - mouths))
    remaining = np.argsort(-logits[cells], kind="stable")
    while len(remaining):
        best = remaining[0]
        overlaps = abs(centers[remaining] - centers[best]) <= 0.4 * abs(widths[best])
        cluster, remaining = remaining[overlaps], remaining[~overlaps]
        crop = Crop(centers[cluster].mean(), edges[cluster].mean())
        is_profile = abs(right[best] - left[best]) < _MAX_PROFILE_IOD * widths[best]
        yield _Box(logits[cells[best]], crop, is_profile)
