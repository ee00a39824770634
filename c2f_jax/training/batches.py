"""The input pipeline: shuffles, decodes and prefetches each step's batch."""

import collections
import concurrent.futures
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, UInt8

from c2f_jax.data.dataset import Example
from c2f_jax.image.geometry import crop_window
from c2f_jax.runtime.threads import CPU_COUNT

_CACHE_BYTES = 2**31  # Pairs that do not fit are decoded again each time.
_PREFETCH_STEPS = min(max(CPU_COUNT, 4), 16)  # one thread each


class Batch(NamedTuple):
    """Pairs as uint8, with their indices among the training examples and their style indices."""

    photos: UInt8[Array | np.ndarray, "B H W 3"]
    sketches: UInt8[Array | np.ndarray, "B H W *C"]
    indices: Int[Array | np.ndarray, " B"]
    styles: Int[Array | np.ndarray, " B"]


class BatchLoader:
    """Shuffled batches that depend only on the seed and the step, so a run resumes exactly."""

    def __init__(
        self,
        examples: Sequence[Example],
        size: tuple[int, int],
        batch_size: int,
        seed: int,
        styles: Sequence[str] = (),
    ) -> None:
        epoch = np.repeat(np.arange(len(examples)), [example.repeats for example in examples])
        self._epoch_size, self._batch_size = len(epoch), batch_size
        self._size, self._seed = size, seed
        self._styles = np.array([styles.index(e.style) if styles else 0 for e in examples], "int32")
        max_pixels = max(np.prod(e.size if e.whole else size) for e in examples)
        pair_bytes = int((6 if examples[0].colour else 4) * max_pixels)
        self._read_pair = functools.lru_cache(_CACHE_BYTES // pair_bytes)(
            lambda index: examples[index].images(None if examples[index].whole else size)
        )
        self._shuffle_epoch = functools.lru_cache(2)(
            lambda epoch_index: np.random.default_rng([seed, epoch_index]).permutation(epoch)
        )

    def get_indices(self, step: int) -> list[int]:
        """Returns the example indices of the global batch at `step`."""
        samples = step * self._batch_size + np.arange(self._batch_size)
        epochs, offsets = np.divmod(samples, self._epoch_size)
        return [int(self._shuffle_epoch(e)[i]) for e, i in zip(epochs, offsets, strict=True)]

    def stream_batches(self, steps: range, sharding: jax.sharding.Sharding) -> Iterator[Batch]:
        """Yields each step's batch, already on the devices. A host reads only its own shard."""

        def load_batch(step: int) -> Batch:
            # Faces are mostly central, so crops of whole pairs are biased to the centre.
            rng = np.random.default_rng([self._seed, step, 1])
            positions = rng.triangular(0, 0.5, 1, (self._batch_size, 2))
            rows = np.split(np.arange(self._batch_size), jax.process_count())[jax.process_index()]
            indices = np.array(self.get_indices(step), np.int32)[rows]
            pairs = [
                self._load_pair(int(index), positions[row], [self._seed, step, 2, int(row)])
                for index, row in zip(indices, rows, strict=True)
            ]
            photos, sketches = map(np.stack, zip(*pairs, strict=True))
            local = Batch(photos, sketches, indices, self._styles[indices])
            return jax.make_array_from_process_local_data(sharding, local)

        with concurrent.futures.ThreadPoolExecutor(_PREFETCH_STEPS) as pool:
            pending = collections.deque(
                pool.submit(load_batch, step) for step in steps[:_PREFETCH_STEPS]
            )
            for step in steps:
                if step + _PREFETCH_STEPS in steps:
                    pending.append(pool.submit(load_batch, step + _PREFETCH_STEPS))
                yield pending.popleft().result()

    def _load_pair(self, index: int, position: np.ndarray, seed: Sequence[int]) -> list[np.ndarray]:
        """Returns an example's images, cropped at `position`. Subclasses sample with `seed`."""
        return [crop_window(image, self._size, position) for image in self._read_pair(index)]
