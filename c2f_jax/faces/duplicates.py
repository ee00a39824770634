"""Perceptual hashes that detect a photo after re-encoding, resizing or realignment.

A photo has two fingerprints: of its face, cropped by its landmarks, and of the whole image. Each
is a band-pass filtered 32x32 thumbnail times a fixed random orthogonal matrix. A model stores only
the sign bits, 128 bytes for each, which estimate the cosine with another fingerprint but are not an
image. Changing any step invalidates the hashes in stored models.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int8, UInt8
from PIL import Image
from scipy.ndimage import gaussian_filter

from c2f_jax.data.dataset import Example
from c2f_jax.faces.detection import find_main_mesh
from c2f_jax.faces.pyramid import Crop, ImagePyramid
from c2f_jax.runtime.threads import map_in_threads

# Axis 1 is (face, whole image). The face's entry is zero if no face was found.
Fingerprints = Int8[np.ndarray, "N 2 shifts 1024"]
HashBits = UInt8[np.ndarray, "N 2 128"]

_SIDE, _STRIDE = 96, 3
# Landmark indices at the top and bottom of a face. Their means vary less than a single landmark.
_TOP, _BOTTOM = [10, 151, 9, 8, 168, 107, 336, 69, 299], [152, 175, 199, 200, 18, 148, 377]
_CROP_SIDE = 3.4  # in standard deviations of the landmarks
# Different faces correlate mostly in their symmetric component, so this fraction is subtracted.
_SYMMETRY_WEIGHT = 0.7
# A duplicate exceeds the first cosine for the face, or the second for the image and the third for
# the face.
_FACE_THRESHOLD, _IMAGE_THRESHOLD, _WEAK_FACE_THRESHOLD = 0.8, 0.93, 0.6
_BATCH_SIZE = 256
# The orthogonal transform, up to scale. NumPy guarantees that RandomState's stream never changes.
_RANDOM_SIGNS = np.random.RandomState(0).choice([-1.0, 1.0], (32, 32))
_HADAMARD = (-1.0) ** np.bitwise_count(np.arange(32)[:, None] & np.arange(32))


def compute_fingerprint(
    photo: UInt8[np.ndarray, "H W 3"], *, face: bool
) -> Int8[np.ndarray, "2 9 1024"]:
    """Returns both fingerprints of `photo`. If `face` is False, the face's is zero."""
    whole = Image.fromarray(photo).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    thumbnails = np.stack([np.zeros((_SIDE, _SIDE)), np.asarray(whole) / 255])
    if face and (mesh := find_main_mesh(pyramid := ImagePyramid(photo))):
        points = mesh.refine_landmarks(pyramid).points
        up = points[_TOP].mean() - points[_BOTTOM].mean()
        crop = Crop(points.mean(), 1j * up / abs(up) * points.std() * _CROP_SIDE)
        thumbnails[0] = pyramid.extract_crop(crop, _SIDE).mean(-1)
    return np.stack([_project_thumbnail(thumbnail) for thumbnail in thumbnails])


def compute_fingerprints(examples: Sequence[Example], *, faces: bool) -> Fingerprints:
    """Returns the fingerprints of the photos of `examples`, before any alignment."""
    fingerprints = map_in_threads(
        lambda example: compute_fingerprint(example.read_originals()[0], face=faces), examples
    )
    return np.array(fingerprints, np.int8).reshape(len(examples), 2, _STRIDE**2, _HADAMARD.size)


def compute_hash_bits(fingerprints: Fingerprints) -> HashBits:
    """Returns the packed sign bits of the unshifted fingerprints, which a model stores."""
    return np.packbits(fingerprints[:, :, _STRIDE**2 // 2] > 0, axis=-1)


def find_duplicates(fingerprints: Fingerprints, hash_bits: HashBits) -> Bool[np.ndarray, "N M"]:
    """Returns whether each of N `fingerprints` is a duplicate of each of M `hash_bits`."""
    is_duplicate = np.zeros((len(fingerprints), len(hash_bits)), bool)
    signs = np.unpackbits(hash_bits, axis=-1).transpose(1, 2, 0) * np.float32(2) - 1
    for start in range(0, len(fingerprints), _BATCH_SIZE):
        batch = fingerprints[start : start + _BATCH_SIZE].astype(np.float32)
        batch /= np.abs(batch).sum(-1, keepdims=True) + 1
        face, image = (np.tensordot(batch[:, kind], signs[kind], 1).max(1) for kind in range(2))
        no_face = np.logical_or.outer(~batch[:, 0].any((1, 2)), ~hash_bits[:, 0].any(1))
        same_image = (image > _IMAGE_THRESHOLD) & (no_face | (face > _WEAK_FACE_THRESHOLD))
        is_duplicate[start : start + _BATCH_SIZE] = same_image | (face > _FACE_THRESHOLD)
    return is_duplicate


def _project_thumbnail(thumbnail: Float[np.ndarray, "96 96"]) -> Int8[np.ndarray, "9 1024"]:
    """Returns the fingerprints of `thumbnail` at shifts of -1, 0 and 1 pixels on each axis."""
    detail = gaussian_filter(thumbnail, 1.3) - gaussian_filter(thumbnail, 3.5)
    power = detail**2
    detail /= np.sqrt(gaussian_filter(power, 8) + 0.05 * power.mean() + 1e-8)
    shifts = itertools.product(range(_STRIDE), repeat=2)
    subsampled = np.stack([detail[row::_STRIDE, column::_STRIDE] for row, column in shifts])
    subsampled -= _SYMMETRY_WEIGHT * (subsampled + subsampled[..., ::-1]) / 2
    projected = _HADAMARD @ (_RANDOM_SIGNS * subsampled) @ _HADAMARD
    return np.rint(projected).clip(-127, 127).astype(np.int8).reshape(9, -1)
