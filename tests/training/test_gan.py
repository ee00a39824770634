import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import ndimage

from c2f_jax import InputError
from c2f_jax.coarse.discriminator import Discriminator, DiscriminatorSettings
from c2f_jax.coarse.generator import Generator, GeneratorSettings
from c2f_jax.coarse.losses import LOSSES, ImageFeatures, make_custom_loss
from c2f_jax.coarse.objectives import GAN_OBJECTIVES
from c2f_jax.coarse.schedules import make_step_schedule
from c2f_jax.metrics.lpips import LpipsWeights
from c2f_jax.training.gan import Gan, GeneratorOutput, Hyperparameters
from c2f_jax.training.optimizers import Optimizer, OptimizerSettings, make_adam
from tests.synthetic import make_faces

ADAM, SGD = Optimizer(make_adam(OptimizerSettings())), Optimizer(optax.identity())


def make_gan(discriminator, weights, rate, optimizer=ADAM, losses=LOSSES, **options):
    """Returns a `Gan` and its `Hyperparameters`, for a phase of 10 steps."""
    values = {k: options.pop(k) for k in ("r1_weight", "discriminator_gain") if k in options}
    gan = Gan(discriminator, {k: losses[k] for k in weights}, optimizer, optimizer, **options)
    schedules = {name: make_step_schedule(weight, 0, 10) for name, weight in weights.items()}
    return gan, Hyperparameters(make_step_schedule(rate, 0, 10), schedules, **values)


def compile_pixel_step(gan, hyperparameters, photos, sketches, lpips_weights=None):
    """Returns the step of a generator whose parameters are its output's pixels."""
    arguments = GeneratorOutput, photos, sketches, jax.random.key(0), lpips_weights
    return jax.jit(lambda state: gan.run_step(state, hyperparameters, *arguments))


def test_step_equals_two_alternating_adam_updates():
    generator = Generator(GeneratorSettings(width=4, depth=2))
    discriminator = Discriminator(DiscriminatorSettings(width=4, depth=1))
    gan, hyperparameters = make_gan(discriminator, {"adversarial": 1, "l1": 2}, 0.01)
    (photos, sketches), key = make_faces(2, (12, 10)), jax.random.key(0)

    def generate_sketches(params):
        return generator.generate(params, photos, key)

    def compute_logits(params, images):
        return discriminator.apply(params, photos, ImageFeatures(images, []))

    def apply_adam(compute_loss, params):
        adam, gradient = optax.adam(0.01, b1=0.5), jax.grad(compute_loss)(params)
        return optax.apply_updates(params, adam.update(gradient, adam.init(params))[0]), gradient

    def run_reference_step(state):
        def compute_discriminator_loss(params):
            real, fake = (compute_logits(params, x) for x in (sketches, predicted))
            return -(jax.nn.log_sigmoid(real).mean() + jax.nn.log_sigmoid(-fake).mean()) / 2

        def compute_generator_loss(params):
            predicted = generate_sketches(params)
            adversarial = -jax.nn.log_sigmoid(compute_logits(updated, predicted)).mean()
            return adversarial + 2 * jnp.abs(2 * predicted - 2 * sketches).mean()

        predicted = generate_sketches(state.generator)
        updated, _ = apply_adam(compute_discriminator_loss, state.discriminator)
        return updated, *apply_adam(compute_generator_loss, state.generator)

    @jax.jit
    def run_both_steps(networks):
        state = gan.init_state(*networks)
        arguments = lambda x: GeneratorOutput(generate_sketches(x)), photos, sketches, key
        return gan.run_step(state, hyperparameters, *arguments), run_reference_step(state)

    shapes = (
        jax.eval_shape(generator.init, key, photos),
        jax.eval_shape(discriminator.init, key, photos, ImageFeatures(sketches, [])),
    )
    rng = np.random.default_rng(0)
    networks = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.2, x.shape)), shapes)
    with jax.default_matmul_precision("highest"):
        (after, metrics), (updated, params, gradient) = jax.device_get(run_both_steps(networks))
    averaged = jax.tree.map(lambda old, new: 0.1 * old + 0.9 * new, networks[0], params)
    jax.tree.map(
        lambda actual, expected: np.testing.assert_allclose(actual, expected, atol=2e-5),
        (after.discriminator, after.generator, after.averaged, after.generator_optimizer.mu),
        (updated, params, averaged, jax.tree.map(lambda x: x / 2, gradient)),
    )
    norm = np.linalg.norm(np.concatenate([x.ravel() for x in jax.tree.leaves(gradient)]))
    assert metrics.gradient_norm["generator"] == pytest.approx(norm, rel=1e-4)


class LinearDiscriminator(nn.Module):
    @nn.compact
    def __call__(self, photos, sketches):
        return sketches @ self.param("weights", nn.initializers.zeros, (2,))


def run_linear_step(weights, **options):
    """Runs one SGD step on two-pixel images, with D(x) = (2, -1) . x and a rate of 0.1."""
    discriminator = Discriminator(None, custom_module=LinearDiscriminator())
    gan, hyperparameters = make_gan(discriminator, weights, 0.1, SGD, **options)
    real, fake = np.float32([[1, 0], [0.5, 0.5]]), np.float32([[0, 1.5], [0.25, 0]])
    state = gan.init_state(fake, {"params": {"own": {"weights": np.float32([2, -1])}}})
    state, metrics = jax.device_get(compile_pixel_step(gan, hyperparameters, real, real)(state))
    return state.discriminator["params"]["own"]["weights"], state.generator - fake, metrics.loss


def test_hinge_step_with_r1_matches_a_worked_example():
    options = {"objective": GAN_OBJECTIVES["hinge"], "has_r1_penalty": True, "r1_weight": 3}
    weights, change, losses = run_linear_step({"adversarial": 1}, **options)
    # The logits are (2, 0.5) and (-1.5, 0.5), so only the second of each is inside the margin.
    assert losses["discriminator"] == pytest.approx((0.5 + 1.5) / 4)
    assert losses["r1_penalty"] == pytest.approx((2**2 + 1**2) / 2)
    gradient = (np.array([0.25, 0]) - [0.5, 0.5]) / 4 + 3 * np.array([2, -1])
    np.testing.assert_allclose(weights, [2, -1] - 0.1 * gradient, rtol=1e-6)
    np.testing.assert_allclose(change, [0.1 * weights / 2] * 2, rtol=1e-5)


def test_custom_objective_can_call_the_discriminator():
    def compute_wgan_gp_losses(real, fake, discriminator, real_sketches, fake_sketches, key):
        mixed = real_sketches + jax.random.uniform(key, (2, 1)) * (fake_sketches - real_sketches)
        gradients = jax.grad(lambda x: discriminator(x).sum())(mixed)
        penalty = jnp.square(jnp.linalg.norm(gradients, axis=1) - 1)
        return fake - real + penalty, -fake

    weights, _, losses = run_linear_step({"adversarial": 1}, objective=compute_wgan_gp_losses)
    assert losses["discriminator"] == pytest.approx(-0.5 - 1.25 + (5**0.5 - 1) ** 2, rel=1e-5)
    gradient = np.array([0.125 - 0.75, 0.75 - 0.25]) + 2 * (1 - 5**-0.5) * np.array([2, -1])
    np.testing.assert_allclose(weights, [2, -1] - 0.1 * gradient, rtol=1e-5)
    with pytest.raises(InputError, match="gan_objective must return the pair"):
        run_linear_step({"adversarial": 1}, objective=lambda real, fake: real - fake)


def test_custom_loss_receives_the_logits_of_the_updated_discriminator():
    loss = make_custom_loss(lambda predicted, target, logits, real_logits: real_logits - logits)
    weights, change, losses = run_linear_step({"gap": 4}, losses={"gap": loss})
    assert weights.tolist() != [2, -1]
    assert losses["gap"] == pytest.approx(weights @ [0.75 - 0.125, 0.25 - 0.75], rel=1e-5)
    np.testing.assert_allclose(change, [0.1 * 4 * weights / 2] * 2, rtol=1e-5)


def test_feature_discriminator_detects_blur_and_passes_a_gradient_to_the_generator():
    *keys, key = jax.random.split(jax.random.key(0), 9)[:4]
    photos, sketches = make_faces(2, (34, 30))
    vgg = [
        [(jax.random.normal(keys[i], (outputs, 3, 3, inputs)), np.zeros(outputs, "f"))]
        for i, (inputs, outputs) in enumerate(itertools.pairwise((3, 8, 8, 8)))
    ]
    lpips_weights = LpipsWeights(vgg + vgg[-1:] * 2, [np.zeros(8, "f")] * 5)
    discriminator = Discriminator(DiscriminatorSettings(sees="features", width=8, depth=2))
    weights = {"adversarial": 1, "perceptual": 1}  # LPIPS is 0, so only D gives a gradient.
    gan, hyperparameters = make_gan(discriminator, weights, 1e-5, discriminator_gain=2000)
    blurred = ndimage.gaussian_filter(sketches, (0, 2, 2))
    features = ImageFeatures(sketches, [np.zeros((2, 16 >> i, 16 >> i, 8)) for i in (0, 1)])
    state = jax.jit(lambda: gan.init_state(blurred, discriminator.init(key, photos, features)))()
    history = []
    run_step = compile_pixel_step(gan, hyperparameters, photos, sketches, lpips_weights)
    for _ in range(100):
        state, metrics = run_step(state)
        history.append(float(metrics.loss["discriminator"]))
    assert history[-1] < 0.7 * history[0]
    assert np.abs(np.asarray(state.generator) - blurred).mean() > 1e-5


def test_loss_is_inactive_until_its_schedule_starts():
    gan, hyperparameters = make_gan(None, {"l1": ((0.5, 0), (0.5, 1))}, 2e-4)
    sketches = make_faces(2, (24, 20))[1]
    state = gan.init_state(sketches[::-1], {})
    run_step = compile_pixel_step(gan, hyperparameters, None, sketches)
    results = [np.asarray(run_step(state._replace(step=step))[0].generator) for step in (4, 5)]
    assert [(result != sketches[::-1]).any() for result in results] == [False, True]


def test_vif_loss_decreases_and_has_a_finite_gradient_on_blank_paper():
    (gan, hyperparameters), sketches = make_gan(None, {"vif": 1}, 2e-4), make_faces(2, (72, 72))[1]
    predicted = np.stack([sketches[1], np.ones_like(sketches[1])])
    run_step = compile_pixel_step(gan, hyperparameters, None, sketches)
    state, metrics = run_step(jax.jit(gan.init_state)(predicted, {}))
    assert np.isfinite(state.generator).all()
    assert run_step(state)[1].loss["vif"] < metrics.loss["vif"]
