"""A sample portrait, for warm-up, examples and checks of exports."""

import numpy as np
import skimage.data
from jaxtyping import UInt8

from c2f_jax.image.geometry import CUFS_SIZE, Eyes, align_image

ASTRONAUT_EYES = Eyes(203.5, 101.0, 246.5, 103.5)


def load_sample_portrait(
    size: tuple[int, int] = CUFS_SIZE, eyes: Eyes | None = None
) -> UInt8[np.ndarray, "H W 3"]:
    """Returns scikit-image's public-domain NASA portrait of Eileen Collins, aligned to `eyes`."""
    return align_image(skimage.data.astronaut(), ASTRONAUT_EYES, size, target=eyes)
