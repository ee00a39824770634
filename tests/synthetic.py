"""Synthetic faces, since the datasets' licences keep real ones out of the repository."""

import numpy as np
from scipy import ndimage

# The centre's y and x, the radius and the grey level of the head, the eyes and the mouth.
DISCS = [(0, 0, 0.75, 0.85), (-0.1, -0.3, 0.14, 0.1), (-0.1, 0.3, 0.14, 0.1), (0.4, 0, 0.2, 0.3)]


def make_faces(count, size=(48, 40), seed=0):
    """Returns [count, H, W, 3] photos of discs, and [count, H, W] sketches of their edges."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size[0] * 1j, -1 : 1 : size[1] * 1j]
    photos, sketches = [], []
    for _ in range(count):
        grey = np.full(size, 0.6)
        for centre_y, centre_x, radius, level in DISCS + rng.normal(0, 0.04, (4, 4)):
            grey[np.hypot(y - centre_y, x - centre_x) < radius] = level
        grey = ndimage.gaussian_filter(grey, 0.7)
        edges = ndimage.gaussian_gradient_magnitude(grey, 0.7) * rng.uniform(2, 4, size)
        photos.append(grey[..., None] * rng.uniform(0.7, 1, 3) + rng.normal(0, 0.01, (*size, 3)))
        sketches.append(1 - edges)
    return np.clip(photos, 0, 1).astype(np.float32), np.clip(sketches, 0, 1).astype(np.float32)
