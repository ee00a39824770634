"""The `parts` section of a config: a user's networks, optimizers and functions."""

import dataclasses
import hashlib
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import numpy as np
import optax
from flax import traverse_util

from c2f_jax.coarse.custom_modules import CustomModule, Variables, describe_module
from c2f_jax.coarse.objectives import Objective
from c2f_jax.errors import InputError, format_names, require
from c2f_jax.training.optimizers import get_transformation, is_transformation

OPTIMIZER_PARTS = ("generator_optimizer", "discriminator_optimizer")
_MAX_DESCRIPTION_DEPTH = 16  # Closures can be cyclic.
# Each callable part's positional arguments, and the optional ones that it can request by name.
_SIGNATURES = {
    "generator": (("photos",), ("train", "noise", "style")),
    "discriminator": (("photos", "sketches"), ("train", "style")),
    "losses": (("predicted", "target"), ("photos", "logits", "real_logits")),
    "gan_objective": (
        ("real_logits", "fake_logits"),
        ("discriminator", "real_sketches", "fake_sketches", "key"),
    ),
    "callback": (("step", "scalars"), ()),
} | dict.fromkeys(OPTIMIZER_PARTS, (("learning_rate",), ()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parts:
    """The `parts` section of a config. Images are floats in [0, 1].

    Attributes:
        generator: A Linen or NNX module from photos, [B, H, W, 3], to sketches, [B, H, W] or in
            colour [B, H, W, 3]. It can request `train`; `noise`, which is true when the "dropout"
            stream is available; and `style`, each photo's style index, [B].
        discriminator: A module from photos and sketches to logits of any shape; positive means
            real. It can request `train` and `style`.
        generator_variables: Pretrained values for any of the generator's variables, in the tree
            that its `init` returns.
        generator_optimizer: An optax transformation of the generator's "params", or a function
            that returns one given the scheduled `optimizer.learning_rate`.
        discriminator_optimizer: The same, for the discriminator.
        gan_objective: A function from the real and the fake logits to the discriminator's loss and
            the generator's. It can request the `discriminator` as a function of sketches, the
            `real_sketches`, the `fake_sketches`, and a random `key`.
        losses: Functions of the predicted and the target sketches, by name. Each can request the
            `photos`, the prediction's `logits` and the target's `real_logits`. The result's mean
            is weighted by `loss.NAME`, or by 1.
        callback: Receives the step and the logged scalars, such as {"loss/l1": 0.1}.
    """

    generator: CustomModule | None = None
    discriminator: CustomModule | None = None
    generator_variables: Variables | None = None
    generator_optimizer: Any = None
    discriminator_optimizer: Any = None
    gan_objective: Objective | None = None
    losses: Mapping[str, Callable[..., Any]] | None = None
    callback: Callable[[int, dict[str, float]], None] | None = None

    def check_values(self) -> None:
        """Raises `InputError` for a part of the wrong type or signature."""
        for name in ("generator", "discriminator"):
            require(
                isinstance(module := getattr(self, name), nn.Module | None) or _is_nnx(module),
                f"parts.{name} must be an instance of a Linen or NNX Module, such as MyNetwork().",
            )
        require(
            isinstance(self.losses, Mapping | None),
            "parts.losses must be a dict from names to functions.",
        )
        require(
            self.generator_variables is None
            or (isinstance(self.generator_variables, Mapping) and self.generator is not None),
            'parts.generator_variables must be a dict such as {"params": ...}, and needs '
            "parts.generator; to start a built-in generator from a run, use --init.",
        )
        for name, function in (self.losses or {}).items():
            _check_signature(f"parts.losses[{name!r}]", function, *_SIGNATURES["losses"])
        for name, part in vars(self).items():
            if name in _SIGNATURES.keys() - {"losses"} and part is not None:
                if not (name in OPTIMIZER_PARTS and is_transformation(part)):
                    _check_signature(f"parts.{name}", part, *_SIGNATURES[name])
                require(
                    name not in OPTIMIZER_PARTS or is_transformation(get_transformation(part, 1.0)),
                    f"parts.{name} must be an optax transformation, or a function returning one.",
                )

    def describe_values(self) -> dict[str, str | None]:
        """Returns a line for each part that a resumed run must keep. A run stores no code."""
        describers: dict[str, Callable[[Any], str | None]] = {
            "generator": describe_module,
            "discriminator": describe_module,
            "generator_variables": _describe_variables,
            "gan_objective": _describe_value,
        } | dict.fromkeys(OPTIMIZER_PARTS, _describe_optimizer)
        return {
            name: None if (part := getattr(self, name)) is None else describe(part)
            for name, describe in describers.items()
        }


def is_same_optimizer(first: str | None, second: str | None) -> bool:
    """Compares two descriptions. Those by different optax releases cannot be compared, and pass."""
    if first is None or second is None:
        return first is second
    versions = {description.rpartition(" ")[2] for description in (first, second)}
    return first == second or len(versions) > 1


def _is_nnx(module: Any) -> bool:
    from flax import nnx

    return isinstance(module, nnx.Module)


def _check_signature(
    name: str, function: Any, positional: tuple[str, ...], optional: tuple[str, ...]
) -> None:
    """Raises `InputError` unless `call_with_supported_kwargs` can call `function`."""
    expected = f"({format_names(positional)})"
    expected += f" and any of {format_names(optional)}" if optional else ""
    require(callable(function), f"{name} must be callable with {expected}; got {function!r}.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions have no signature to check.
        return
    try:
        signature.bind(*positional, **{key: key for key in optional if key in signature.parameters})
    except TypeError as error:
        raise InputError(
            f"{name}, {getattr(function, '__name__', type(function).__name__)}"
            f"({', '.join(signature.parameters)}), cannot be called ({error}); make it take "
            f"{expected}."
        ) from error


def _describe_variables(variables: Variables) -> str:
    digest, flat = hashlib.sha256(), traverse_util.flatten_dict(variables, sep="/")
    for path in sorted(flat):
        digest.update(path.encode() + np.asarray(flat[path]).tobytes())
    return f"{len(flat)} arrays with the digest {digest.hexdigest()[:16]}"


def _describe_optimizer(custom: Any) -> str:
    return f"{_describe_value(get_transformation(custom, 1.0))} of optax {optax.__version__}"


def _describe_value(value: Any, depth: int = 0) -> str:
    """Returns text such as "chain(update_fns=clip(max_delta=1), scale(step_size=-0.1))".

    A transformation has no fields, so its hyperparameters are read from its functions' closures.
    Of a user's closure, which can hold objects that change, only the numbers are included.
    """
    fields: dict[str, Any] = {}
    if isinstance(value, numbers.Number | str):
        return str(value)
    if isinstance(value, optax.GradientTransformation):
        # `inject_hyperparams` has its numbers in a dict that only `init` captures.
        fields = {k: x for k, x in _get_fields(value.init).items() if isinstance(x, dict)}
        value = value.update
    value = value.__self__ if inspect.ismethod(value) else value
    if isinstance(value, list | tuple):
        return ", ".join(_describe_value(item, depth) for item in value)
    if isinstance(value, Mapping):
        items = sorted((str(k), x) for k, x in value.items() if x is not None)
        return f"({', '.join(f'{k}={_describe_value(x, depth)}' for k, x in items)})"
    owner = value if hasattr(value, "__qualname__") else type(value)
    name, fields = owner.__qualname__.partition(".")[0], fields | _get_fields(value)
    if not str(owner.__module__).startswith("optax") or depth > _MAX_DESCRIPTION_DEPTH:
        name = owner.__name__
        fields = {k: x for k, x in fields.items() if isinstance(x, numbers.Number)}
    if name == "with_extra_args_support":
        return _describe_value(fields.get("tx"), depth + 1)
    return name + _describe_value(fields, depth + 1)


def _get_fields(value: Any) -> dict[str, Any]:
    """Returns a function's captured variables, or an instance's attributes."""
    if inspect.isfunction(value):
        return dict(inspect.getclosurevars(value).nonlocals)
    return {} if isinstance(value, type) else dict(getattr(value, "__dict__", {}))
