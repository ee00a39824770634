import jax
import numpy as np
import optax
import pytest

from c2f_jax import InputError
from c2f_jax.training.optimizers import (
    CustomOptimizer,
    Optimizer,
    OptimizerSettings,
    make_adam,
    make_muon,
)
from c2f_jax.training.parts import Parts, is_same_optimizer


def compute_update(optimizer, gradient, rate=0.01):
    """Returns the first update of all-zero parameters, and the rate that would be logged."""

    @jax.jit
    def run_update(gradient, rate):
        params = optax.tree.zeros_like(gradient)
        updates, state = optimizer.update(gradient, optimizer.init(params), params, rate, 1.0)
        return updates, optimizer.get_learning_rate(state, rate)

    with jax.default_matmul_precision("highest"):
        return jax.device_get(run_update(gradient, rate))


def test_muon_orthogonalises_wide_kernels_in_every_layout_and_uses_adam_for_the_rest():
    # Rows of very different sizes, so that the plain gradient is far from orthogonal.
    matrix = np.random.default_rng(0).normal(size=(32, 128)) * np.geomspace(1, 15, 32)[:, None]
    kernel = np.float32(matrix).reshape(32, 2, 2, 32)
    gradient = {
        "builtin": {"kernel": kernel},
        "flax_conv": {"kernel": np.moveaxis(kernel, 0, 3)},
        "flax_dense": {"kernel": np.float32(matrix.T)},
        "narrow": {"kernel": kernel[:8]},
        "table": {"embedding": np.float32(matrix)},
    }
    updates, _ = compute_update(Optimizer(make_muon(OptimizerSettings())), gradient)
    actual = updates["builtin"]["kernel"].reshape(32, 128)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    expected = -0.01 * 0.4 * np.sqrt(128) * left @ right
    assert np.linalg.norm(actual - expected) < 0.3 * np.linalg.norm(expected)
    for name in ("flax_conv", "flax_dense"):
        np.testing.assert_allclose(updates[name]["kernel"].reshape(128, 32).T, actual, atol=1e-6)
    # With Nesterov's momentum of 0.5, Adam's first step is 4/3 of the rate.
    for name in ("narrow", "table"):
        (update,), (value,) = updates[name].values(), gradient[name].values()
        np.testing.assert_allclose(update, -0.01 * 4 / 3 * np.sign(value), rtol=0.01)


def adapt_transformation(custom):
    path = "generator", "params", "own"
    return CustomOptimizer(make_adam(OptimizerSettings()), custom, "parts.optimizer", path)


GRADIENT = {
    "generator": {"params": {"own": {"a": np.float32([3]), "b": np.float32([4])}}},
    "maps": np.float32([-7]),
}


@pytest.mark.parametrize(
    ("custom", "expected", "logged_rate"),
    [
        (optax.sgd, [-0.03, -0.04], 0.01),
        (optax.chain(optax.clip_by_global_norm(1), optax.sgd(2)), [-1.2, -1.6], None),
        (optax.inject_hyperparams(optax.sgd)(optax.constant_schedule(0.5)), [-1.5, -2], 0.5),
        (optax.selective_transform(optax.sgd(1), freeze_mask={"a": 1, "b": 0}), [0, -4], None),
        (optax.MultiSteps(optax.sgd(1), 2), [0, 0], None),
        (optax.polyak_sgd(), [-3 / 25, -4 / 25], None),  # It needs the loss.
    ],
)
def test_custom_transformation_sees_only_its_module(custom, expected, logged_rate):
    updates, rate = compute_update(adapt_transformation(custom), GRADIENT)
    assert np.concatenate(jax.tree.leaves(updates)) == pytest.approx([*expected, 0.01], rel=1e-4)
    assert rate == pytest.approx(logged_rate)


def test_mask_with_other_keys_is_rejected_with_the_right_keys():
    custom = optax.selective_transform(optax.sgd(1), freeze_mask={"a": True, "c": False})
    with pytest.raises(InputError, match=r"parts\.optimizer fails on .* keys a, b"):
        compute_update(adapt_transformation(custom), GRADIENT)


def test_schedule_of_the_traced_learning_rate_is_rejected():
    def make_optimizer(rate):
        return optax.sgd(optax.warmup_cosine_decay_schedule(0, rate, 2, 10))

    with pytest.raises(InputError, match="give a transformation, not a function"):
        compute_update(adapt_transformation(make_optimizer), GRADIENT)


def test_description_distinguishes_optimizers_and_is_reproducible():
    def describe_optimizers():
        optimizers = [
            optax.adam,
            optax.adamw,
            optax.adam(1e-3),
            optax.adam(1e-4),
            optax.adam(1e-3, b1=0.5),
            *map(lambda rate: optax.sgd(lambda step: rate / (1 + step)), (1, 2)),
            optax.adam(optax.cosine_decay_schedule(1e-3, 10)),
            optax.adam(optax.cosine_decay_schedule(1e-3, 20)),
            *(optax.chain(optax.clip(x), optax.adam(1e-3)) for x in (1, 2)),
            *(optax.MultiSteps(optax.adam(1e-3), count) for count in (2, 3)),
            *(optax.inject_hyperparams(optax.adam)(rate) for rate in (1e-3, 1e-4)),
            *(optax.selective_transform(optax.sgd(1), freeze_mask={"a": x}) for x in (True, False)),
        ]
        parts = (Parts(generator_optimizer=optimizer) for optimizer in optimizers)
        return [part.describe_values()["generator_optimizer"] for part in parts]

    descriptions = describe_optimizers()
    assert len(set(descriptions)) == len(descriptions)
    assert descriptions == describe_optimizers()
    assert "b1=0.5" in descriptions[4]
    assert not is_same_optimizer(*descriptions[:2])
    assert is_same_optimizer(descriptions[0], "adam() of optax 0.1.0")
