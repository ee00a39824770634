"""The built-in optimizers, and the adaptation of a user's optax transformation.

The learning rate is an argument of `update`, so a compiled step does not depend on its value.
"""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax.typing import ArrayLike

from c2f_jax.errors import InputError, format_names, require, require_choice

_MIN_MUON_CHANNELS = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """The optimizers of both networks. The defaults are pix2pix's.

    Attributes:
        name: "adam", or "muon", which orthogonalises the updates of the generator's wide kernels
            and uses Nesterov Adam for its other parameters. It needs fewer steps.
        learning_rate: The peak learning rate.
        discriminator_gain: The discriminator's learning rate, as a multiple of that.
        beta1: Adam's decay rate for the first moment.
        beta2: Adam's decay rate for the second moment.
        decay_share: The final fraction of the steps, over which the rate decays linearly to zero.
        average: The decay of the generator's exponential moving average, which becomes the model.
    """

    name: str = "adam"
    learning_rate: float = 2e-4
    discriminator_gain: float = 1.0
    beta1: float = 0.5
    beta2: float = 0.999
    decay_share: float = 0.5
    average: float = 0.999

    muon_updates_flax_kernels: ClassVar[bool] = True

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range."""
        require_choice("optimizer.name", self.name, ("adam", "muon"))
        for name in ("learning_rate", "discriminator_gain"):
            require(getattr(self, name) > 0, f"optimizer.{name} must be above 0.")
        require(0 <= self.decay_share <= 1, "optimizer.decay_share must be from 0 to 1.")
        for name in ("beta1", "beta2", "average"):
            require(0 <= getattr(self, name) < 1, f"optimizer.{name} must be from 0 to under 1.")


class LegacyMuonSettings(OptimizerSettings):
    """For runs before format 6, whose checkpoints hold Adam's state for Flax's kernels."""

    muon_updates_flax_kernels = False


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Equals chaining `direction` and `optax.scale_by_learning_rate`, with `direction`'s state."""

    direction: optax.GradientTransformation

    def init(self, params: Any) -> optax.OptState:
        """Returns the state at step 0."""
        return self.direction.init(params)

    def update(
        self, gradient: Any, state: Any, params: Any, learning_rate: ArrayLike, loss: ArrayLike
    ) -> tuple[Any, optax.OptState]:
        """Returns the updates to add to `params`, and the new state."""
        updates, state = self.direction.update(gradient, state, params)
        return jax.tree.map(lambda x: x * jnp.negative(learning_rate), updates), state

    def get_learning_rate(self, state: Any, scheduled: ArrayLike) -> ArrayLike | None:
        """Returns the rate of the update that gave `state`, or None if it is not observable."""
        return scheduled


@dataclasses.dataclass(frozen=True)
class CustomOptimizer(Optimizer):
    """Applies a user's transformation to their module's "params", which is all that it sees.

    Attributes:
        direction: For the root's other children: the joint phase's maps and bank.
        custom: A transformation, or a function from the learning rate to one.
        name: Its config key, for error messages.
        path: The keys that lead from the root to the module's "params".
    """

    custom: Any
    name: str
    path: tuple[str, ...]

    def init(self, params: Any) -> optax.OptState:
        """Returns the state at step 0."""
        params, others = self._split_tree(params)
        with self._report_errors(params):
            state = get_transformation(self.custom, 1.0).init(params)
        return jax.tree.map(unwrap_key, state), super().init(others)

    def update(
        self, gradient: Any, state: Any, params: Any, learning_rate: ArrayLike, loss: ArrayLike
    ) -> tuple[Any, optax.OptState]:
        """Returns the updates to add to `params`, and the new state."""
        (gradient, other_gradient), (params, others) = map(self._split_tree, (gradient, params))
        others, other_state = super().update(other_gradient, state[1], others, learning_rate, loss)
        with self._report_errors(params):
            custom = optax.with_extra_args_support(get_transformation(self.custom, learning_rate))
            state = jax.tree.map(_wrap_key, state[0], jax.eval_shape(custom.init, params))
            updates, state = custom.update(gradient, state, params, value=loss)
        state = jax.tree.map(unwrap_key, state)
        return others | traverse_util.unflatten_dict({self.path: updates}), (state, other_state)

    def get_learning_rate(self, state: Any, scheduled: ArrayLike) -> ArrayLike | None:
        """Returns the scheduled rate, or else the first that `optax.inject_hyperparams` stores."""
        if not is_transformation(self.custom):
            return scheduled
        matches = optax.tree.get_all_with_path(state, "learning_rate")
        return next((rate for _, rate in matches if isinstance(rate, jax.Array)), None)

    def _split_tree(self, tree: Any) -> tuple[Any, Any]:
        others = {key: value for key, value in tree.items() if key != self.path[0]}
        return functools.reduce(operator.getitem, self.path, tree), others

    @contextlib.contextmanager
    def _report_errors(self, params: Any) -> Iterator[None]:
        try:
            yield
        except jax.errors.ConcretizationTypeError as error:
            raise InputError(
                f"{self.name} needs a traced value, such as the scheduled learning rate, as a "
                "Python number; for a schedule of your own, give a transformation, not a function."
            ) from error
        except (TypeError, ValueError, KeyError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{self.name} fails on parameters with the keys {format_names(params)} ({cause}); "
                "check its masks, and that its update needs no extra argument but `value`."
            ) from error


def make_adam(settings: OptimizerSettings) -> optax.GradientTransformation:
    """Returns Adam's update direction."""
    return optax.scale_by_adam(settings.beta1, settings.beta2)


def make_muon(settings: OptimizerSettings) -> optax.GradientTransformation:
    """Returns Muon's update direction for wide kernels, and Nesterov Adam's for the rest."""

    def get_dimensions(path: Any, x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        name = getattr(path[-1], "key", None)
        is_square = x.ndim == 4 and x.shape[1] == x.shape[2]
        if is_square and min(x.shape[0], x.shape[-1]) >= _MIN_MUON_CHANNELS:  # ours: [F, k, k, C]
            return optax.contrib.MuonDimensionNumbers((1, 2, 3), 0)
        is_flax_kernel = settings.muon_updates_flax_kernels and name == "kernel"
        if is_flax_kernel and x.ndim >= 2 and min(x.shape[-2:]) >= _MIN_MUON_CHANNELS:  # [.., C, F]
            return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1)
        return None

    return optax.contrib.muon(
        learning_rate=-1.0,  # Optax would negate the direction.
        weight_decay=0.1,
        consistent_rms=0.4,
        adam_b1=settings.beta1,
        adam_b2=settings.beta2,
        muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, get_dimensions),
    )


def is_transformation(value: Any) -> bool:
    """Returns whether `value` has optax's interface. `optax.MultiSteps` has it but not its type."""
    return not isinstance(value, type) and hasattr(value, "init") and hasattr(value, "update")


def get_transformation(custom: Any, learning_rate: ArrayLike) -> Any:
    """Returns `custom` if it is a transformation, and otherwise `custom(learning_rate)`."""
    return custom if is_transformation(custom) else custom(learning_rate)


def unwrap_key(x: Any) -> Any:
    """Returns a typed random key's raw data, which NumPy and so a checkpoint can hold, or `x`."""
    return jax.random.key_data(x) if jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key) else x


def _wrap_key(x: jax.Array, template: jax.ShapeDtypeStruct) -> jax.Array:
    is_key = jnp.issubdtype(template.dtype, jax.dtypes.prng_key)
    return jax.random.wrap_key_data(x, dtype=template.dtype) if is_key else x
