"""Converting aligned faces to the fixed-shape batches that every recognizer reads."""

import itertools
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, UInt8
from PIL import Image

from c2f_jax.errors import require
from c2f_jax.image.conversion import coerce_bytes
from c2f_jax.image.geometry import CUFS_SIZE, resize_image
from c2f_jax.image.padding import find_content_mask, replicate_edges

Face = UInt8[np.ndarray, "H W"]
Batch = tuple[UInt8[np.ndarray, "B H W"], int]  # The images, and how many precede the zero padding.
BATCH_SIZE = 16


def preprocess_face(face: ArrayLike) -> Face:
    """Converts an aligned face of any size, channel count and dtype to a `Face`."""
    pixels = np.asarray(face)
    require(
        pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,)) and min(pixels.shape[:2]) > 3,
        f"expected a batch of faces, each [H, W] or [H, W, 3]; got a face of shape {pixels.shape}.",
    )
    pixels = coerce_bytes(pixels, "a face")
    if pixels.ndim == 3:
        pixels = np.asarray(Image.fromarray(pixels.squeeze()).convert("L"))
    return pixels if pixels.shape == CUFS_SIZE else resize_image(pixels, CUFS_SIZE)


def iterate_batches(faces: Iterable[ArrayLike], batch_size: int = BATCH_SIZE) -> Iterator[Batch]:
    """Yields batches of preprocessed `faces`, which are read lazily.

    The last batch is zero-padded to `batch_size`, so every face goes through the same compiled
    program, and its result does not depend on the other faces.
    """
    remaining = map(preprocess_face, faces)
    while True:
        batch, count = np.zeros((batch_size, *CUFS_SIZE), np.uint8), 0
        for count, face in enumerate(itertools.islice(remaining, batch_size), 1):
            batch[count - 1] = face
        if not count:
            return
        yield batch, count


def iterate_filled_batches(faces: Iterable[ArrayLike]) -> Iterator[Batch]:
    """Equals `iterate_batches`, with the white padding of alignment filled by edge replication.

    The padding's outline would otherwise be a strong gradient in the descriptor.
    """
    for batch, count in iterate_batches(faces):
        corners = batch[:, :: CUFS_SIZE[0] - 1, :: CUFS_SIZE[1] - 1]  # Padding covers at least one.
        yield np.asarray(_fill_padding(batch)) if corners.max() == 255 else batch, count


@jax.jit
def _fill_padding(faces: Array) -> Array:
    return replicate_edges(faces[..., None], find_content_mask(faces[..., None] // 255))[..., 0]
