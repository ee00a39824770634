"""What all evaluations share: the output directory, and building a score table chunk by chunk."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tqdm

from c2f_jax.data.dataset import Example
from c2f_jax.data.images import read_photo, read_sketch
from c2f_jax.data.outputs import Origin
from c2f_jax.metrics.suite import ScoreTable

MEAN_SKETCH, GREY_PHOTO = TRIVIAL_BASELINES = "mean-sketch", "grey-photo"
_MAX_CHUNK_SIZE = 32
_MAX_CHUNK_PIXELS = 2**23  # Also limits how many very large images are scored concurrently.


@dataclasses.dataclass(frozen=True)
class ResultDirectory:
    """An evaluation's output directory, and the `origin` that marks the files written to it."""

    path: Path
    origin: Origin

    def get_sketch_path(self, method: str, example: Example) -> Path:
        """Returns the path of the sketch that `method` made for `example`."""
        return self.path / "drawn" / method / f"{example.name}.png"

    def read_sketch(self, method: str, example: Example, *, colour: bool = False) -> np.ndarray:
        """Returns that sketch as uint8, in RGB if `colour` and otherwise in grey."""
        return (read_photo if colour else read_sketch)(self.get_sketch_path(method, example))

    def check_writable(self, methods: Iterable[str] = (), examples: Sequence[Example] = ()) -> None:
        """Raises `InputError` if the evaluation would overwrite a file of another origin."""
        sketches = itertools.starmap(self.get_sketch_path, itertools.product(methods, examples))
        files = [self.path / name for name in ("metrics.json", "scores.csv", "report.html")]
        self.origin.check_writable([*files, *sketches])


def iterate_chunks(examples: Sequence[Example], size: Sequence[int]) -> Iterator[Sequence[Example]]:
    """Yields chunks of `examples` that fit in memory at image `size`, with a progress bar."""
    chunk_size = int(np.clip(_MAX_CHUNK_PIXELS // np.prod(size), 1, _MAX_CHUNK_SIZE))
    with tqdm.tqdm(total=len(examples), unit="pair", disable=None) as progress_bar:
        for chunk in itertools.batched(examples, chunk_size):
            yield chunk
            progress_bar.update(len(chunk))


def concatenate_tables(tables: Sequence[ScoreTable]) -> ScoreTable:
    """Concatenates the examples of `tables`, for the methods and metrics that all of them have."""
    return {
        method: {
            name: np.concatenate([table[method][name] for table in tables])
            for name in scores
            if all(name in table[method] for table in tables)
        }
        for method, scores in tables[0].items()
        if all(method in table for table in tables)
    }
