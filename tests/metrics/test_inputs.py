"""Every public function reads and checks concrete arrays in the same way."""

import jax.numpy as jnp
import numpy as np
import pytest

from c2f_jax import InputError
from c2f_jax.express.filter import express_sketch
from c2f_jax.image.conversion import as_bytes
from c2f_jax.metrics.suite import METRICS, score
from tests.synthetic import make_faces

PHOTOS, SKETCHES = map(as_bytes, make_faces(2, (72, 72)))
FUNCTIONS = {m.name: m.function for m in METRICS if not m.needs_weights}
FUNCTIONS["express"] = lambda images, _: express_sketch(images[..., None].repeat(3, -1))


@pytest.mark.parametrize("name", ["ssim", "q", "express"])
def test_uint8_and_float_inputs_agree(name):
    actual, floats = FUNCTIONS[name](SKETCHES, SKETCHES[::-1]), SKETCHES / np.float32(255)
    np.testing.assert_allclose(actual, FUNCTIONS[name](floats, floats[::-1]), atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_another_range_or_a_nan_is_rejected(name):
    for invalid in (SKETCHES * 1.0, PHOTOS[..., 0] / 127.5 - 1, SKETCHES * np.nan):
        for array in (np.float32(invalid), jnp.asarray(invalid)):
            with pytest.raises(InputError, match=r"\[0, 1\]"):
                FUNCTIONS[name](array, SKETCHES)


def test_a_single_colour_image_is_not_read_as_a_batch():
    with pytest.raises(InputError, match="ends in channels"):
        score(PHOTOS[0], PHOTOS[1])
