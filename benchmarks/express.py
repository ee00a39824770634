"""Times the express paper's functions against scikit-image and NumPy, and `c2f express` at scale.

python -m benchmarks.express --data=CUFS/cuhk [--cases=functions,folder]
"""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags
from PIL import Image

from benchmarks import express_peer as peer
from benchmarks.timing import describe_hardware, measure_command, measure_median_seconds
from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.express.filter import express_sketch
from c2f_jax.express.jitter import compute_default_d, draw_displacements, jitter
from c2f_jax.express.nearest import compute_l1_distances
from c2f_jax.express.recognizer import PAPER
from c2f_jax.image.conversion import as_float
from c2f_jax.image.geometry import CUFS_SIZE
from c2f_jax.metrics.phase_correlation import phase_correlation_peak
from c2f_jax.metrics.quality_index import quality_index, windowed_quality_index
from c2f_jax.recognition import identity_ranks
from c2f_jax.recognition.preprocessing import preprocess_face

FLAGS = flags.FLAGS


def print_comparison(name: str, function: Callable[[], Any], reference: Callable[[], Any]) -> None:
    """Prints the times of `function` and `reference`, and their largest absolute difference."""
    seconds = measure_median_seconds(function, 7), measure_median_seconds(reference, 3)
    error = np.abs(np.asarray(function()) - np.asarray(reference())).max()
    print(
        f"{name:<26}{1e3 * seconds[0]:9.2f} ms{1e3 * seconds[1]:9.1f} ms"
        f"{seconds[1] / seconds[0]:7.1f}x{error:10.1g}",
        flush=True,
    )


def time_functions(photos: np.ndarray, sketches: np.ndarray) -> None:
    """Times each function on a batch. The peer maps over images, which suits the CPU's caches."""
    grey = np.stack([np.asarray(Image.fromarray(photo).convert("L")) for photo in photos])
    size, d = grey.shape[1:], compute_default_d(grey.shape[1:])
    displacements = np.stack([draw_displacements(size, d, variant=n) for n in range(len(grey))])
    pair = as_float(sketches), as_float(grey)
    title = f"{len(grey)} of {size[1]}x{size[0]}"
    print(f"{title:<26}{'c2f_jax':>12}{'peer':>12}{'ratio':>8}{'error':>10}")
    cases: list[tuple[Any, Any, Any]] = [
        (express_sketch, peer.express_sketch, [as_float(photos)]),
        (jitter, peer.jitter, [pair[0], displacements]),
        (quality_index, peer.quality_index, pair),
        (windowed_quality_index, peer.windowed_quality_index, pair),
        (phase_correlation_peak, peer.phase_correlation_peak, pair),
    ]
    for function, reference, arrays in cases:
        compiled = functools.partial(jax.jit(function), *jax.device_put(arrays))
        mapped = functools.partial(_map_rows, reference, arrays)
        print_comparison(function.__name__, compiled, mapped)
    faces = [list(map(preprocess_face, images)) for images in (sketches, grey)]
    for count in (len(grey), 2000):
        probes, gallery = (np.stack(list(generate_shifted_faces(x, count))) for x in faces)
        print_comparison(
            f"FaReS, {count:,} people",
            functools.partial(identity_ranks, probes, gallery, PAPER),
            functools.partial(peer.identity_ranks, probes, gallery),
        )
    features = np.random.default_rng(0).random((10_000, 465), np.float32)
    print_comparison(
        "nearest, 256 in 10,000",
        lambda: [row.argmin() for row in compute_l1_distances(features[:256], features)],
        lambda: peer.find_nearest(features[:256], features),
    )


def time_command(photos: np.ndarray, sketches: np.ndarray) -> None:
    """Times `c2f express` from start to exit, on a tenth of `--photos` and on all of them."""
    for count in (FLAGS.photos // 10, FLAGS.photos):
        with tempfile.TemporaryDirectory() as root:
            write_linked_faces(Path(root, "photos"), list(photos), count)
            cost = measure_command(
                "express", input=f"{root}/photos", output=f"{root}/out", variants=FLAGS.variants
            )
            print(f"express, {count:,} photos, --variants={FLAGS.variants}: {cost}", flush=True)


CASES = {"functions": time_functions, "folder": time_command}


def _map_rows(function: Callable[..., np.ndarray], arrays: Sequence[np.ndarray]) -> list[Any]:
    return list(map(function, *arrays))


def generate_shifted_faces(faces: list[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """Yields `count` distinct images, by cycling through `faces` with a new shift on each cycle."""
    for index in range(count):
        cycle, face_index = divmod(index, len(faces))
        yield np.roll(faces[face_index], divmod(cycle, 32), (0, 1))


def write_linked_faces(directory: Path, faces: list[np.ndarray], count: int) -> None:
    """Writes `count` JPEG files: each of `faces` once, and then hard links to those."""
    directory.mkdir()
    for index in range(count):
        if index < len(faces):
            Image.fromarray(faces[index]).save(directory / f"{index}.jpg", quality=90)
        else:
            os.link(directory / f"{index % len(faces)}.jpg", directory / f"{index}.jpg")


def main(_: Sequence[str] = ()) -> None:
    """Runs the cases in `--cases`."""
    dataset = open_dataset(Path(FLAGS.data))
    photos, sketches = stack_examples(dataset.test + dataset.train, (FLAGS.height, FLAGS.width))
    print(describe_hardware())
    for name in FLAGS.cases:
        CASES[name](photos[: FLAGS.batch], sketches[: FLAGS.batch])


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "A dataset of aligned faces.", required=True)
    flags.DEFINE_list("cases", "functions", f"Any of {', '.join(CASES)}.")
    flags.DEFINE_integer("height", CUFS_SIZE[0], "The images' height.")
    flags.DEFINE_integer("width", CUFS_SIZE[1], "The images' width.")
    flags.DEFINE_integer("batch", 100, "The number of pairs to use.")
    flags.DEFINE_integer("photos", 10_000, "For folder: the number of input photos.")
    flags.DEFINE_integer("variants", 9, "For folder: the number of sketches per photo.")
    app.run(main)
