import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from c2f_jax import Bank, grid_for, refine_in_detail
from tests.fine import oracle
from tests.fine.samples import PAPER, SMALL, make_inputs, make_toy_inputs

SIGNS = [(1, 1), (1, -1), (-1, 1), (-1, -1)]


@pytest.fixture(scope="module")
def large_toy():
    """As `toy`, with as many exemplars as CUHK, so that both share their compilations."""
    return make_toy_inputs(87)


def make_variables(photo, coarse, bank, settings=PAPER):
    """Returns every differentiable input. Alpha is a map and beta a scalar."""
    alpha = np.random.default_rng(0).uniform(50, 150, grid_for(bank, settings).shape)
    images = {"photo": photo, "coarse": coarse, "photos": bank.photos, "sketches": bank.sketches}
    return jax.tree.map(np.float32, images | {"alpha": alpha, "beta": 1.0})


def compute_loss(x, target, settings, candidates=None):
    """Returns the squared error, and the candidates."""
    settings = replace(settings, alpha=x["alpha"], beta=x["beta"])
    bank = Bank(x["photos"], x["sketches"])
    result = refine_in_detail(x["photo"], x["coarse"], bank, settings, candidates=candidates)
    return jnp.square(result.sketch - target).sum(), result.candidates


compute_jitted_loss = jax.jit(compute_loss)
compute_gradient = jax.jit(jax.grad(compute_loss, has_aux=True))


def assert_matches_finite_differences(photo, coarse, bank, target):
    """Checks each input's float32 gradient along itself, and along a random direction."""
    x, rng = make_variables(photo, coarse, bank), np.random.default_rng(1)
    gradients, candidates = jax.device_get(compute_gradient(x, target, PAPER))
    x, tight = jax.tree.map(np.float64, x), replace(PAPER, tolerance=1e-11, max_iterations=10**6)

    def evaluate_loss(name, change):
        with jax.enable_x64():
            loss, _ = compute_jitted_loss(x | {name: x[name] + change}, target, tight, candidates)
        return float(loss)

    for name, gradient in gradients.items():
        step = 1e-5 * np.max(x[name])
        # A random direction measures 1 / sqrt(n) of the gradient's norm, and of any error.
        floor = 3 * np.linalg.norm(gradient) / np.sqrt(gradient.size) if gradient.size > 9 else 0
        for direction in (np.float64(gradient), rng.normal(size=gradient.shape)):
            direction = direction / np.linalg.norm(direction)
            plus, minus = (evaluate_loss(name, h * direction) for h in (step, -step))
            expected = (plus - minus) / (2 * step)
            error = abs((gradient * direction).sum() - expected)
            assert error < 0.01 * max(abs(expected), floor), name


def test_gradients_equal_finite_differences(large_toy):
    assert_matches_finite_differences(*large_toy, target=large_toy[1][::-1])


@pytest.mark.parametrize(("top", "left"), [(110, 60), (40, 20), (170, 85)])
def test_gradients_equal_finite_differences_on_real_patches(cuhk, top, left):
    """An eye, hair against paper, and a mouth."""
    photos, sketches = (images[:, top : top + 30, left : left + 25] for images in cuhk)
    assert_matches_finite_differences(*make_inputs(photos, sketches, sigma=0.8), sketches[0])


def test_gradients_are_finite_on_blank_paper_and_with_duplicates(large_toy):
    x = make_variables(*large_toy)
    blank = x | {name: np.ones_like(x[name]) for name in ("photo", "coarse", "photos", "sketches")}
    duplicates = x | {name: x[name][np.arange(87) // 3] for name in ("photos", "sketches")}
    for case in (blank, duplicates, duplicates | {"coarse": blank["coarse"]}):
        gradients, _ = jax.device_get(compute_gradient(case, large_toy[1][::-1], PAPER))
        assert all(np.isfinite(gradient).all() for gradient in gradients.values())
        assert np.abs(gradients["sketches"]).sum() > 0


def test_unrolled_gradients_match_and_only_they_store_the_iterations(toy):
    x, candidates = make_variables(*toy, SMALL), oracle.find_candidates(*toy, SMALL)

    def measure_gradients(**changes):
        arguments = x, toy[1][::-1], replace(SMALL, **changes), candidates
        program = compute_gradient.lower(*arguments).compile()
        return jax.device_get(program(*arguments)[0]), program.memory_analysis().temp_size_in_bytes

    unrolled, unrolled_bytes = measure_gradients(differentiation="unrolled", max_iterations=200)
    implicit, implicit_bytes = measure_gradients(max_iterations=10**6)
    for name in ("coarse", "photo", "alpha"):
        error = np.linalg.norm(unrolled[name] - implicit[name])
        assert error < 0.02 * np.linalg.norm(implicit[name])
    assert implicit_bytes < unrolled_bytes


def test_second_derivatives_equal_finite_differences(toy):
    variables, candidates = make_variables(*toy, SMALL), oracle.find_candidates(*toy, SMALL)

    def compute_weight_loss(settings, weights):
        x = variables | {"alpha": weights[0], "beta": weights[1]}
        x = jax.tree.map(lambda values: values.astype(weights.dtype), x)
        return compute_loss(x, toy[1][::-1], settings, candidates)[0]

    point, steps = np.array([2.0, 1.0]), 1e-4 * np.eye(2)
    tight = replace(SMALL, tolerance=1e-13, max_iterations=10**6)
    with jax.enable_x64():
        loss = functools.partial(jax.jit(compute_weight_loss), tight)
        losses = np.array(
            [[[loss(point + s * a + t * b) for b in steps] for a in steps] for s, t in SIGNS]
        )
    expected = np.tensordot(np.prod(SIGNS, 1), losses, 1) / 4e-8
    hessian = jax.jit(jax.hessian(compute_weight_loss, 1))(SMALL, np.float32(point))
    np.testing.assert_allclose(hessian, expected, rtol=0.01)
