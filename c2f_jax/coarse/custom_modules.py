"""Calling and describing a user's Flax module, whether Linen or NNX."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any

import flax.errors
import flax.linen as nn
import jax
from jaxtyping import Array

from c2f_jax.errors import InputError, format_names, require

CustomModule = Any  # a `flax.linen.Module`, or a `flax.nnx.Module`, which is slow to import
Variables = Any  # {collection: tree}, as `Module.init` returns it

CUSTOM_SCOPE = "own"  # A custom module's key in each collection. Stored models contain it.


def describe_module(module: CustomModule | None) -> str | None:
    """Returns the module's class name and fields as one line. A run stores this, and no code."""
    if module is None:
        return None
    if not isinstance(module, nn.Module):
        from c2f_jax.coarse.nnx_adapter import describe_nnx_module

        return describe_nnx_module(module)
    fields = (
        f"{field.name}={_describe_field(getattr(module, field.name))}"
        for field in dataclasses.fields(module)
        if field.name not in ("parent", "name")
    )
    return f"{type(module).__name__}({', '.join(fields)})"


def call_custom_module(module: CustomModule, *args: Any, **kwargs: Any) -> Any:
    """Calls the `custom_module` field of a compact module, with the `kwargs` that it names."""
    if not isinstance(module, nn.Module):
        from c2f_jax.coarse.nnx_adapter import NnxAdapter

        return NnxAdapter(module, name=CUSTOM_SCOPE)(*args, **kwargs)
    try:
        return call_with_supported_kwargs(module.copy(name=CUSTOM_SCOPE), *args, **kwargs)
    except flax.errors.ModifyScopeVariableError as error:
        raise InputError(
            f"{describe_module(module)} updates its variables in inference; give its __call__ a "
            "`train` argument, and use it as in BatchNorm(use_running_average=not train)."
        ) from error


def call_with_supported_kwargs(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a function or a module with `args`, and with the `kwargs` that its signature names."""
    signature = inspect.signature(function)
    return function(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})


def apply_in_training(
    module: nn.Module, variables: Variables, key: Array, *args: Any, **kwargs: Any
) -> tuple[Array, Variables]:
    """Returns the output of `module` with `train=True`, and all its collections but "params"."""
    mutable = [name for name in variables if name != "params"]
    options: dict[str, Any] = {"train": True, "rngs": {"dropout": key}, "mutable": mutable}
    output, collections = module.apply(variables, *args, **options, **kwargs)
    require(
        len(jax.tree.leaves(collections)) == len(jax.tree.leaves([variables[k] for k in mutable])),
        f"a module adds variables to {format_names(mutable)} in training; create them all in "
        '`init`, and `sow` only into "intermediates".',
    )
    return output, collections


def _describe_field(value: Any) -> str:
    if isinstance(value, nn.Module):
        return str(describe_module(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe_field, value))}]"
    # A function's address, and the way that a library wraps it, change between runs.
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+|\n", "", repr(value))
