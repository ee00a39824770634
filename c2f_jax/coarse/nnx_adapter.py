"""An NNX module instance as a Linen module.

`nnx.bridge.to_linen` takes a class and constructs it again on each call, so it would discard an
instance's weights, and it does not switch between training and inference.
"""

from typing import Any

import flax.linen as nn
import jax
from flax import nnx, traverse_util

from c2f_jax.coarse.custom_modules import call_with_supported_kwargs


class NnxAdapter(nn.Module):
    """Calls a copy of `module`, whose own values are the initial ones. It never changes `module`.

    `nnx.Param`s are kept in "params", `nnx.BatchStat`s in "batch_stats", and other variables in
    "state". Random streams are reseeded from the "dropout" stream, and are not stored.
    """

    module: Any

    @nn.compact
    def __call__(self, *args: Any, train: bool, **kwargs: Any) -> Any:
        module = nnx.clone(self.module)
        module.train() if train else module.eval()
        module.set_attributes(
            deterministic=not kwargs.get("noise", train), raise_if_not_found=False
        )
        if self.has_rng("dropout"):
            for key in nnx.to_flat_state(nnx.state(module, nnx.RngKey)).leaves:
                key.set_value(jax.random.split(self.make_rng("dropout"), key.shape))
        variables = _list_variables(module)
        if self.is_initializing():
            self._store_variables(variables)
        stored = traverse_util.flatten_dict(self.variables)
        for path, variable in variables.items():
            variable.set_value(stored[path])
        output = call_with_supported_kwargs(module, *args, train=train, **kwargs)
        if train:
            self._store_variables(variables)
        return output

    @nn.nowrap
    def _store_variables(self, variables: dict[tuple[str, ...], nnx.Variable]) -> None:
        values = {path: variable.get_value() for path, variable in variables.items()}
        for collection, tree in traverse_util.unflatten_dict(values).items():
            for name, value in tree.items() if self.is_mutable_collection(collection) else ():
                self.put_variable(collection, name, value)


def describe_nnx_module(module: Any) -> str:
    """Returns the class name, the plain attributes and the parameter count as one line."""
    if not isinstance(module, nnx.Module):
        return f"an object of type {type(module).__name__}"
    attributes = [
        f"{name}={value!r}"
        for name, value in sorted(vars(module).items())
        # `train()` and `eval()` set the last two names.
        if isinstance(value, int | float | str)
        and not name.startswith(("_", "deterministic", "use_running_average"))
    ]
    count = sum(x.size for x in jax.tree.leaves(nnx.state(module, nnx.Param)))
    return f"{type(module).__name__}({', '.join([*attributes, f'{count} parameters'])})"


def _list_variables(module: nnx.Module) -> dict[tuple[str, ...], nnx.Variable]:
    """Returns the module's stored variables by Linen path, which starts with the collection."""
    collections = {nnx.Param: "params", nnx.BatchStat: "batch_stats", nnx.Variable: "state"}
    return {
        (next(v for k, v in collections.items() if isinstance(x, k)), *map(_format_key, path)): x
        for path, x in nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.RngState)))
        if isinstance(x, nnx.Variable) and x.get_value() is not None
    }


def _format_key(key: Any) -> str:
    """Lists have integer keys, and `nnx.SpectralNorm` has tuples."""
    return "_".join(map(str, key)) if isinstance(key, tuple) else str(key)
