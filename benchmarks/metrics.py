"""Times the metrics, with FSIM and VIFP beside piq's in the same run.

  pip install piq
  python -m benchmarks.metrics --data=CUFS

Each test photo, in grey, is scored against its sketch. Targets: FSIM and VIFP at least twice as
fast as piq, and `c2f score` on CUFS's 338 test pairs in under a minute.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.timing import measure_command, measure_median_seconds
from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.data.images import write_image
from c2f_jax.image.conversion import as_bytes, as_float, convert_channels
from c2f_jax.metrics.lpips import load_lpips
from c2f_jax.metrics.nlda import nlda
from c2f_jax.metrics.suite import score, score_methods, select_metrics

_PAIR_COUNT = 32
_PIQ_BATCH_SIZES = (1, 4, 16)


def time_piq(name: str, images: np.ndarray, references: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns piq's time at its best batch size, and its scores."""
    import piq
    import torch

    function = {"fsim": functools.partial(piq.fsim, chromatic=False), "vifp": piq.vif_p}[name]
    x, y = (torch.from_numpy(as_float(z))[:, None] for z in (images, references))

    def score_batches(batch_size: int) -> np.ndarray:
        with torch.inference_mode():
            parts = zip(x.split(batch_size), y.split(batch_size), strict=True)
            return torch.cat([function(a, b, reduction="none") for a, b in parts]).numpy()

    functions = (functools.partial(score_batches, size) for size in _PIQ_BATCH_SIZES)
    return min(measure_median_seconds(function, 1) for function in functions), score_batches(1)


def time_metrics(images: np.ndarray, references: np.ndarray, *, lpips: bool) -> None:
    """Prints each metric's time per pair."""
    weights = load_lpips() if lpips else None
    print(f"{'ms/pair':<10}{'c2f':>8}{'piq':>8}{'ratio':>8}{'max error':>13}")
    for metric in select_metrics(images.shape[1:], weights):
        count = 4 if metric.needs_weights else _PAIR_COUNT
        x, y = images[:count], references[:count]
        run = functools.partial(score, x, y, weights, metrics=[metric])
        seconds = measure_median_seconds(run, 3)
        line = f"{metric.label:<10}{1e3 * seconds / len(x):8.1f}"
        if metric.name in ("fsim", "vifp"):
            piq_seconds, values = time_piq(metric.name, x, y)
            error = np.abs(values - run()[metric.name]).max()
            line += f"{1e3 * piq_seconds / len(x):8.1f}{piq_seconds / seconds:7.1f}x{error:13.0e}"
        print(line, flush=True)


def time_dataset(images: np.ndarray, references: np.ndarray) -> None:
    """Prints the times of whole jobs, without LPIPS."""
    methods = dict.fromkeys("abcdefgh", images[:8])
    seconds = measure_median_seconds(lambda: score_methods(methods, references[:8]), 1)
    print(f"Eight methods at once: {1e3 * seconds / 64:.1f} ms a sketch")
    seconds = measure_median_seconds(lambda: nlda(references, images), 1)
    print(f"NLDA on {len(images)} people: {seconds:.1f} s")
    with tempfile.TemporaryDirectory() as directory:
        for side, sketches in (("input", images), ("reference", references)):
            for index, sketch in enumerate(sketches):
                write_image(Path(directory, side, f"{index}.png"), sketch)
        cost = measure_command(
            "score", input=f"{directory}/input", reference=f"{directory}/reference"
        )
    print(f"c2f score on {len(images)} pairs: {cost}")


def run_benchmark(data: Path, *, lpips: bool) -> None:
    """Prints all timings."""
    dataset = open_dataset(data)
    photos, references = stack_examples(dataset.test or dataset.train)
    images = as_bytes(convert_channels(np.asarray(as_float(photos)), 1)[..., 0])
    time_metrics(images, references, lpips=lpips)
    time_dataset(images, references)


if __name__ == "__main__":
    DATA = flags.DEFINE_string("data", None, "CUFS, or another dataset.", required=True)
    LPIPS = flags.DEFINE_boolean("lpips", False, "Also times LPIPS.")
    app.run(lambda _: run_benchmark(Path(DATA.value), lpips=LPIPS.value))
