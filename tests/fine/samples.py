"""Inputs that the fine stage's tests share.

Each combination of shapes, static settings and options compiles for seconds. `SMALL` halves that,
and so does passing `candidates`, so only tests of the paper's geometry use `PAPER` and search.
"""

import numpy as np
from scipy import ndimage

from c2f_jax import Bank, FineSettings
from c2f_jax.image.conversion import convert_channels
from tests.synthetic import make_faces

PAPER = FineSettings()
SMALL = FineSettings(patch_size=4, overlap=1, search_radius=2, candidates=3)


def make_inputs(photos, sketches, sigma):
    """Returns the first photo in grey, its sketch blurred by `sigma`, and a bank of the rest."""
    photos = np.asarray(convert_channels(photos, 1))[..., 0]
    coarse = ndimage.gaussian_filter(sketches[0], sigma)
    return photos[0], coarse, Bank.from_images(photos[1:], sketches[1:])


def make_toy_inputs(exemplar_count=5):
    return make_inputs(*make_faces(1 + exemplar_count, (30, 25)), sigma=1)
