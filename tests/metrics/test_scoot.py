import jax
import numpy as np
import pytest

from c2f_jax.metrics.scoot import scoot, soft_distance
from tests.metrics.oracles import compute_scoot
from tests.metrics.samples import SIZE, make_sample_pairs


@pytest.mark.parametrize("size", [SIZE, (20, 23)])
def test_equals_the_algorithm_in_scikit_image(size):
    images, references = make_sample_pairs(size)
    expected = list(map(compute_scoot, images, references))
    np.testing.assert_allclose(jax.jit(scoot)(images, references), expected, atol=1e-5)


def test_the_soft_distance_approximates_scoot_and_gradient_descent_raises_scoot():
    images, references = make_sample_pairs()
    mid_levels = [(np.minimum(x * 6 // 1, 5) + 0.5) / 6 for x in make_sample_pairs((248, 200))]
    distance = jax.jit(soft_distance)(*mid_levels)
    expected = list(map(compute_scoot, *mid_levels))
    np.testing.assert_allclose(1 / (1 + distance), expected, atol=0.02)
    before = jax.jit(scoot)(images, references)
    gradient = jax.jit(jax.grad(lambda x: soft_distance(x, references).sum()))
    for _ in range(10):
        images = images - 0.004 * np.sign(gradient(images))
    assert (jax.jit(scoot)(images, references) > before).all()
    assert np.isfinite(gradient(np.ones_like(references))).all()
