"""Reuse of the compiled training step between runs in one process, as in a sweep."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from c2f_jax.runtime.cpu import compile_wide
from c2f_jax.training.optimizers import unwrap_key

_MAX_EXECUTABLES = 4
_executables: dict[Any, jax.stages.Compiled] = {}


def compile_step(function: Callable[..., Any], sharding: Sharding) -> Callable[..., Any]:
    """Equals `compile_wide` with the first argument donated, for arguments of one fixed type.

    `jit` identifies a function by its object, which is new in each run. Here the function is traced
    again, and identified by its lowered program. So a change in a user's code or in the values
    that it captures is always noticed.
    """
    jitted = compile_wide(function, donate_argnums=0, out_shardings=sharding)
    executable = None

    def run_step(*args: Any) -> Any:
        nonlocal executable
        executable = executable or _compile_lowered(jitted.lower(*args), sharding)
        return executable(*args)

    return run_step


def _compile_lowered(lowered: jax.stages.Lowered, sharding: Sharding) -> jax.stages.Compiled:
    # An executable also holds its Python callbacks and its large constants, which the text omits.
    # JAX has no public accessor for the constants; without this one, nothing is reused.
    text = lowered.as_text()
    constants = getattr(getattr(lowered, "_lowering", None), "const_args", None)
    if "callback" in text or constants is None:
        return lowered.compile()
    digest = hashlib.sha256(f"{text}{jax.config.values}".encode())
    for constant in constants:
        digest.update(np.asarray(unwrap_key(constant)).tobytes())
    # The text also omits the arguments that the step does not use.
    types = tuple((x.shape, x.dtype) for x in jax.tree.leaves(lowered.args_info))
    key = digest.digest(), types, lowered.in_tree, lowered.out_tree, sharding
    _executables[key] = _executables.pop(key) if key in _executables else lowered.compile()
    if len(_executables) > _MAX_EXECUTABLES:
        del _executables[next(iter(_executables))]
    return _executables[key]
