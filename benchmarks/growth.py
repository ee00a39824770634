"""How the fine stage's time and memory grow with its input, and what its gradient costs.

python -m benchmarks.growth --data=CUFS/cuhk
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

import c2f_jax
from benchmarks.fine import Case, load_inputs
from benchmarks.timing import describe_hardware, time_call
from c2f_jax.allocator import keep_freed_memory
from c2f_jax.data.dataset import open_dataset


def compile_call(function: Callable[..., Any], *arguments: Any) -> tuple[Callable[[], Any], float]:
    """Returns the compiled call, and its megabytes of arguments, temporaries and outputs."""
    arguments = jax.device_put(arguments)
    compiled = jax.jit(function).lower(*arguments).compile()
    memory: Any = compiled.memory_analysis()
    size = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    return functools.partial(compiled, *arguments), size / 1e6


def run_benchmark(data: Path, workdir: str | None = None) -> None:
    """Prints each case's cost for one image, and its ratio to the first's."""
    images = load_inputs(open_dataset(data), Case(batch_size=1), c2f_jax.load(workdir))
    photo, coarse, photos, sketches = (x[..., 0] for x in images)
    rng = np.random.default_rng(0)

    def make_inputs(copies: int = 1, tiles: tuple[int, int] = (1, 1)) -> tuple:
        """Returns `refine`'s arguments, with shifted `copies` of the bank and tiled images."""
        shifts = [0, *rng.integers(1, 12, copies - 1)]
        bank = (np.concatenate([np.roll(x, s, axis=1) for s in shifts]) for x in (photos, sketches))
        tiled = [np.tile(x, tiles) for x in (photo[0], coarse[0], *bank)]
        return *tiled[:2], c2f_jax.Bank.from_images(*tiled[2:])

    def compute_loss(*arguments: Any) -> jax.Array:
        return jax.numpy.square(c2f_jax.refine(*arguments) - 0.5).sum()

    cases = {
        "forward": (c2f_jax.refine, *make_inputs()),
        "10x the exemplars": (c2f_jax.refine, *make_inputs(copies=10)),
        "10x the pixels": (c2f_jax.refine, *make_inputs(tiles=(2, 5))),
        "gradient, coarse": (jax.value_and_grad(compute_loss, 1), *make_inputs()),
        "gradient, everything": (
            jax.value_and_grad(compute_loss, range(4)),
            *make_inputs(),
            c2f_jax.FineSettings(),
        ),
    }
    print(describe_hardware())
    calls, sizes = zip(*(compile_call(*case) for case in cases.values()), strict=True)
    # A shared machine can halve its speed for seconds at a time, so the cases are interleaved.
    # The second call of each pair runs with a warm CPU cache.
    rounds = [[min(time_call(call)[0], time_call(call)[0]) for call in calls] for _ in range(5)]
    times = np.min(rounds, axis=0)
    for name, seconds, megabytes in zip(cases, times, sizes, strict=True):
        print(
            f"  {name:<21}{seconds:8.4f} s {seconds / times[0]:5.1f}x "
            f"{megabytes:7.0f} MB {megabytes / sizes[0]:5.1f}x"
        )


if __name__ == "__main__":
    DATA = flags.DEFINE_string("data", None, "CUHK's directory.", required=True)
    WORKDIR = flags.DEFINE_string("workdir", None, "The model that drafts, if not the bundled one.")
    keep_freed_memory()
    app.run(lambda _: run_benchmark(Path(DATA.value), WORKDIR.value))
