"""One alternating update of the discriminator and the generator (Eq. 2)."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from c2f_jax.coarse.custom_modules import Variables, apply_in_training, call_with_supported_kwargs
from c2f_jax.coarse.discriminator import Discriminator
from c2f_jax.coarse.losses import ImageFeatures, Loss, LossInputs, Sketches, extract_features
from c2f_jax.coarse.objectives import Objective, Scalar, compute_logistic_losses, compute_r1_penalty
from c2f_jax.coarse.schedules import StepSchedule
from c2f_jax.errors import require
from c2f_jax.runtime.cpu import is_cpu
from c2f_jax.training.optimizers import Optimizer

Params = Any
Scalars = dict[str, Scalar]


class GanState(NamedTuple):
    """The training state. Its field names are stored in checkpoints.

    The first three trees hold all of a network's collections, and the optimizers only "params".
    """

    step: Int[Array, ""]
    generator: Variables
    averaged: Variables
    discriminator: Variables
    generator_optimizer: optax.OptState
    discriminator_optimizer: optax.OptState


class Hyperparameters(NamedTuple):
    """The values that are arguments of the compiled step, so that a sweep compiles it once."""

    learning_rate: StepSchedule
    loss_weights: dict[str, StepSchedule]
    discriminator_gain: ArrayLike = 1.0
    r1_weight: ArrayLike = 0.0
    average_decay: ArrayLike = 0.999


class GeneratorOutput(NamedTuple):
    """The result of a generator's forward pass in training."""

    sketches: Sketches
    collections: Variables = {}  # noqa: RUF012 (the updated ones, such as "batch_stats")
    losses: Scalars = {}  # noqa: RUF012 (auxiliary ones, already weighted)


class StepMetrics(NamedTuple):
    """The scalars of a step. Each field is a group of tags in the logs."""

    loss: Scalars
    learning_rate: Scalars
    gradient_norm: Scalars


@dataclasses.dataclass(frozen=True)
class Gan:
    """The update rule of a generator and a discriminator.

    The generator is any differentiable function, so it may end with the fine stage. `losses` are
    the active ones. The discriminator is trained only if one of them uses its logits.
    """

    discriminator: Discriminator
    losses: Mapping[str, Loss]
    generator_optimizer: Optimizer
    discriminator_optimizer: Optimizer
    objective: Objective = compute_logistic_losses
    has_r1_penalty: bool = False
    perceptual_crop: int = 0

    def init_state(self, generator: Variables, discriminator: Variables) -> GanState:
        """Returns the state at step 0."""
        return GanState(
            step=jnp.zeros((), jnp.int32),
            generator=generator,
            averaged=jax.tree.map(jnp.copy, generator),
            discriminator=discriminator,
            generator_optimizer=self.generator_optimizer.init(_select_params(generator)),
            discriminator_optimizer=self.discriminator_optimizer.init(
                _select_params(discriminator)
            ),
        )

    def run_step(
        self,
        state: GanState,
        hyperparameters: Hyperparameters,
        generate: Callable[[Variables], GeneratorOutput],
        photos: Float[Array, "B H W 3"],
        sketches: Sketches,
        key: Array,
        lpips_weights: Params = None,
        style: ArrayLike = 0,
        is_logged: ArrayLike = True,
    ) -> tuple[GanState, StepMetrics]:
        """Updates D, then G against the new D. `generate(variables)` runs once, for both.

        The gradient norms are valid only if `is_logged`.
        """
        lpips_weights = lpips_weights if "perceptual" in self.losses else None
        featurize = functools.partial(
            extract_features, weights=lpips_weights, crop=self.perceptual_crop, key=key
        )
        metrics, rate = StepMetrics({}, {}, {}), hyperparameters.learning_rate(state.step)

        def update_network(
            name: str, variables: Variables, gradient: Params, loss: Scalar, rate: Any
        ) -> tuple[Variables, optax.OptState]:
            params, optimizer = _select_params(variables), getattr(self, f"{name}_optimizer")
            updates, optimizer_state = optimizer.update(
                gradient, getattr(state, f"{name}_optimizer"), params, rate, loss
            )
            if (applied_rate := optimizer.get_learning_rate(optimizer_state, rate)) is not None:
                metrics.learning_rate[name] = applied_rate
            metrics.gradient_norm[name] = _compute_norm(gradient, is_logged)
            return _merge_trees(variables, optax.apply_updates(params, updates)), optimizer_state

        def generate_features(params: Params) -> Any:
            output = generate(_merge_trees(state.generator, params))
            return (featurize(output.sketches), output.losses), output.collections

        (predicted, auxiliary_losses), vjp, collections = jax.vjp(
            generate_features, _select_params(state.generator), has_aux=True
        )
        target, adversary = featurize(sketches), None
        if any(loss.uses_logits for loss in self.losses.values()):
            adversary = _Adversary(self, featurize, photos, target, style, key)
            (loss, (losses, variables)), gradient = jax.value_and_grad(
                adversary.compute_discriminator_loss, has_aux=True
            )(_select_params(state.discriminator), state.discriminator, predicted, hyperparameters)
            metrics.loss.update(losses)
            variables, optimizer_state = update_network(
                "discriminator",
                variables,
                gradient,
                loss,
                hyperparameters.discriminator_gain * rate,
            )
            state = state._replace(discriminator=variables, discriminator_optimizer=optimizer_state)

        def compute_generator_loss(predicted: ImageFeatures) -> tuple[Scalar, Scalars]:
            inputs = LossInputs(photos, predicted, target, lpips_weights)
            if adversary:
                inputs = adversary.add_logits(inputs, state.discriminator)
            terms = {name: jnp.mean(loss.function(inputs)) for name, loss in self.losses.items()}
            weights = hyperparameters.loss_weights
            return jnp.stack([weights[k](state.step) * x for k, x in terms.items()]).sum(), terms

        (loss, terms), cotangent = jax.value_and_grad(compute_generator_loss, has_aux=True)(
            predicted
        )
        (gradient,) = vjp((cotangent, jax.tree.map(jnp.ones_like, auxiliary_losses)))
        metrics.loss.update(terms | auxiliary_losses)
        variables = _merge_trees(state.generator, collections)
        loss += sum(auxiliary_losses.values())
        variables, optimizer_state = update_network("generator", variables, gradient, loss, rate)
        # Warming up the decay discards the initial weights quickly, which short runs need.
        decay = jnp.minimum(hyperparameters.average_decay, (1 + state.step) / (10 + state.step))
        averaged = jax.tree.map(
            functools.partial(_update_average, decay), state.averaged, variables
        )
        return state._replace(
            step=state.step + 1,
            generator=variables,
            averaged=averaged,
            generator_optimizer=optimizer_state,
        ), metrics


@dataclasses.dataclass(frozen=True)
class _Adversary:
    """The discriminator and the objective on one batch. XLA removes whatever a loss ignores."""

    gan: Gan
    featurize: Callable[[Sketches], ImageFeatures]
    photos: Float[Array, "B H W 3"]
    target: ImageFeatures
    style: ArrayLike
    key: Array

    def compute_discriminator_loss(
        self,
        params: Params,
        variables: Variables,
        predicted: ImageFeatures,
        hyperparameters: Hyperparameters,
    ) -> tuple[Scalar, tuple[Scalars, Variables]]:
        """Returns the total loss, its terms, and `variables` with the updated collections."""
        variables = _merge_trees(variables, params)
        _, (loss, _), updated = self._evaluate_objective(variables, predicted)
        terms = {"discriminator": loss}
        if self.gan.has_r1_penalty:
            discriminate = functools.partial(self._discriminate_pixels, variables)
            terms["r1_penalty"] = compute_r1_penalty(discriminate, self.target.pixels)
            loss += hyperparameters.r1_weight * terms["r1_penalty"]
        return loss, (terms, updated)

    def add_logits(self, inputs: LossInputs, variables: Variables) -> LossInputs:
        """Returns `inputs` with the logits and the generator's side of the objective."""
        (real, fake), (_, loss), _ = self._evaluate_objective(variables, inputs.predicted)
        return inputs._replace(logits=fake, real_logits=real, adversarial_loss=loss)

    def _evaluate_objective(self, variables: Variables, predicted: ImageFeatures) -> tuple:
        """Returns both logits, both losses, and the updated variables.

        As in pix2pix, the real and the generated batch are normalised separately.
        """
        real_logits, updated = self._apply_discriminator(variables, self.target, 0)
        fake_logits, updated = self._apply_discriminator(updated, predicted, 1)
        losses = call_with_supported_kwargs(
            self.gan.objective,
            real_logits,
            fake_logits,
            discriminator=functools.partial(self._discriminate_pixels, variables),
            real_sketches=self.target.pixels,
            fake_sketches=predicted.pixels,
            key=jax.random.fold_in(self.key, 2),
        )
        require(
            isinstance(losses, tuple | list) and len(losses) == 2,
            "parts.gan_objective must return the pair (discriminator_loss, generator_loss).",
        )
        return (real_logits, fake_logits), tuple(map(jnp.mean, losses)), updated

    def _discriminate_pixels(self, variables: Variables, sketches: Sketches) -> Array:
        return self._apply_discriminator(variables, self.featurize(sketches), 0)[0]

    @functools.cached_property
    def _apply_discriminator(self) -> Callable[..., tuple[Array, Variables]]:
        @functools.partial(jax.jit, inline=True)  # All calls then share one trace.
        def apply(variables: Variables, sketches: ImageFeatures, stream: int) -> Any:
            key = jax.random.fold_in(self.key, stream)
            logits, collections = apply_in_training(
                self.gan.discriminator, variables, key, self.photos, sketches, self.style
            )
            return logits, _merge_trees(variables, collections)

        return apply


def _select_params(tree: Variables) -> Params:
    """Returns `tree` without the collections other than "params", wherever a network lies in it."""
    if not isinstance(tree, Mapping):
        return tree
    if "params" in tree:
        return {"params": tree["params"]}
    return {key: _select_params(value) for key, value in tree.items()}


def _merge_trees(tree: Any, updates: Any) -> Any:
    """Returns `tree` with the leaves that `updates`, a subset of its nested dicts, contains."""
    if not isinstance(updates, Mapping):
        return updates
    return (
        {**tree, **{k: _merge_trees(tree[k], v) for k, v in updates.items()}} if updates else tree
    )


def _compute_norm(gradient: Params, is_logged: ArrayLike) -> Scalar:
    """A CPU skips this pass over memory when it can. A branch would stall an accelerator."""

    def compute_norm() -> Scalar:
        return optax.tree.norm(optax.tree.cast(gradient, jnp.float32))

    if not is_cpu():
        return compute_norm()
    return jax.lax.cond(is_logged, compute_norm, lambda: jnp.float32(0))


def _update_average(decay: Scalar, average: Array, value: Array) -> Array:
    """Copies integers, such as counters. In this form, frozen weights do not drift by rounding."""
    if not jnp.issubdtype(value.dtype, jnp.inexact):
        return value
    return (average + (1 - decay) * (value - average)).astype(average.dtype)
