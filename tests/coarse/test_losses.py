import functools

import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import structural_similarity

from c2f_jax import InputError
from c2f_jax.coarse import schedules
from c2f_jax.coarse.losses import LOSSES, ImageFeatures, LossInputs
from tests.synthetic import make_faces

TARGET = make_faces(2, (65, 81))[1]
PREDICTED = ndimage.gaussian_filter(TARGET, (0, 1, 1))


@functools.partial(jax.jit, static_argnums=0)
def compute_loss(name, predicted, target=TARGET):
    inputs = LossInputs(None, ImageFeatures(predicted, []), ImageFeatures(target, []), None, None)
    return LOSSES[name].function(inputs).mean()


def compute_texture(x):
    steps = np.diff(x, axis=1)[:, :, 1:], np.diff(x, axis=2)[:, 1:]
    return np.sqrt(np.square(steps).reshape(2, 2, 4, 16, 5, 16).mean((3, 5)) + (0.5 / 255) ** 2)


def test_losses_match_their_definitions():
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected = {
        "l1": np.abs((2 * PREDICTED - 1) - (2 * TARGET - 1)).mean(),
        "l2": np.square((2 * PREDICTED - 1) - (2 * TARGET - 1)).mean(),
        "ssim": 1 - structural_similarity(PREDICTED, TARGET, channel_axis=0, **options),
        "texture": 2 * np.abs(compute_texture(PREDICTED) - compute_texture(TARGET)).mean(),
    }
    assert {name: compute_loss(name, PREDICTED) for name in expected} == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("name", ["l1", "l2", "ssim", "texture", "scoot"])
def test_loss_is_minimal_at_the_target_and_decreases_along_its_gradient(name):
    value_and_grad = jax.jit(jax.value_and_grad(lambda x: compute_loss(name, x)))
    value, gradient = value_and_grad(PREDICTED)
    assert value_and_grad(TARGET)[0] < 0.1 * value
    assert (
        value_and_grad(PREDICTED - 1e-3 * np.asarray(gradient) / np.abs(gradient).max())[0] < value
    )
    assert np.isfinite(value_and_grad(np.ones_like(PREDICTED))[1]).all()


def test_each_colour_channel_counts_as_one_image():
    predicted, target = (np.stack([x, x[::-1], x**2], axis=-1) for x in (PREDICTED, TARGET))
    planes = [compute_loss("texture", predicted[..., i], target[..., i]) for i in range(3)]
    assert compute_loss("texture", predicted, target) == pytest.approx(np.mean(planes), rel=1e-5)


@jax.jit
def evaluate_schedule(schedule, steps):
    return jax.vmap(schedule)(steps)


@pytest.mark.parametrize("seed", range(5))
def test_schedule_is_linear_between_its_points_in_both_phases(seed):
    rng = np.random.default_rng(seed)
    positions, weights = np.sort(rng.choice(21, 4, replace=False)) / 10, rng.uniform(0.1, 5, 4)
    schedule = schedules.parse_schedule(np.c_[positions, weights].tolist(), "loss.l1")
    for phase, steps in enumerate((50, 20)):
        actual = evaluate_schedule(
            schedules.make_step_schedule(schedule, phase, steps), np.arange(steps)
        )
        expected = np.interp(phase + np.arange(steps) / steps, positions, weights)
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_schedule_with_a_discontinuity_between_the_phases():
    schedule = ((1, 0), (1, 30))
    assert not schedules.make_step_schedule(schedule, 0, 10).values.any()
    assert schedules.make_step_schedule(schedule, 1, 10)(0) == 30
    assert schedules.is_equivalent(schedule, 0.0, phases=1)
    assert not schedules.is_equivalent(schedule, 0.0, phases=2)


@pytest.mark.parametrize(
    "value", [-1, "a", [], [1, 2], [(1, 1), (0.5, 1)], [(3, 1)], [(0, np.nan)]]
)
def test_invalid_schedule_is_rejected_by_key(value):
    with pytest.raises(InputError, match=r"loss\.l1"):
        schedules.parse_schedule(value, "loss.l1")
