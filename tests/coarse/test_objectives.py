import jax
import numpy as np
import pytest
from scipy.special import expit

from c2f_jax.coarse.discriminator import Discriminator, DiscriminatorSettings
from c2f_jax.coarse.losses import ImageFeatures
from c2f_jax.coarse.objectives import GAN_OBJECTIVES, compute_r1_penalty


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hinge", ((0 + 0.5 + 2) / 6 + (0 + 1 + 1.5) / 6, 2.5 / 3)),
        ("least_squares", ((1 + 0.25 + 4) / 6 + (9 + 0 + 0.25) / 6, (16 + 1 + 0.25) / 3)),
    ],
)
def test_objective_matches_a_worked_example(name, expected):
    real, fake = np.float32([2, 0.5, -1]), np.float32([-3, 0, 0.5])
    assert jax.jit(GAN_OBJECTIVES[name])(real, fake) == pytest.approx(expected, rel=1e-6)


def test_logistic_objective_matches_equation_2():
    real, fake = np.random.default_rng(0).normal(0, 3, (2, 50))
    value = np.log(expit(real)).mean() + np.log(1 - expit(fake)).mean()
    expected = -value / 2, -np.log(expit(fake)).mean()
    assert jax.jit(GAN_OBJECTIVES["logistic"])(real, fake) == pytest.approx(expected, rel=1e-5)


def test_r1_penalty_matches_the_closed_form_for_a_quadratic_discriminator():
    rng = np.random.default_rng(0)
    real, matrix = rng.normal(size=(3, 5)), rng.normal(size=(5, 4))
    gradients = 2 * real @ matrix @ matrix.T / 4  # of the mean of the 4 logits (x' matrix)^2
    actual = jax.jit(lambda x: compute_r1_penalty(lambda x: (x @ matrix) ** 2, x))(real)
    assert actual == pytest.approx(np.square(gradients).sum(1).mean() / 2, rel=1e-3)


def test_r1_gradient_through_the_cpu_convolutions_matches_that_through_xla(monkeypatch):
    """The CPU's convolutions have custom VJPs, which R1 differentiates a second time."""
    discriminator = Discriminator(DiscriminatorSettings(width=32, depth=1))  # uses all 3 forms
    rng = np.random.default_rng(0)
    photos = rng.random((1, 12, 12, 3), np.float32)
    sketches = rng.random((1, 12, 12), np.float32)
    shapes = jax.eval_shape(
        discriminator.init, jax.random.key(0), photos, ImageFeatures(sketches, [])
    )
    variables = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.2, x.shape)), shapes)

    def compute_penalty(variables):
        return compute_r1_penalty(
            lambda x: discriminator.apply(variables, photos, ImageFeatures(x, [])), sketches
        )

    def compute_gradient(is_cpu):
        monkeypatch.setattr("c2f_jax.nn.convolution.is_cpu", lambda: is_cpu)
        with jax.default_matmul_precision("float32"):
            gradient = jax.jit(jax.grad(compute_penalty))(variables)
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(gradient)])

    actual, expected = compute_gradient(True), compute_gradient(False)
    assert 0 < np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)
