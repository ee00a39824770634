"""Measures the default recognizer's accuracy under alignment errors, and its speed.

python -m benchmarks.recognition --data=CUFS [--cases=accuracy,gallery,shell,files]
"""

import functools
import resource
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.express import generate_shifted_faces, write_linked_faces
from benchmarks.timing import describe_hardware, format_peak_memory, measure_command, time_call
from c2f_jax.data.dataset import Dataset, open_dataset, stack_examples
from c2f_jax.express.recognizer import PAPER
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.conversion import as_float
from c2f_jax.image.geometry import CUFS_SIZE, Eyes, align_image
from c2f_jax.recognition import enrol, identity_ranks, learn_metric
from c2f_jax.recognition.metric import METRIC_FILE, Metric
from c2f_jax.recognition.preprocessing import preprocess_face

FLAGS = flags.FLAGS


def measure_accuracy(dataset: Dataset) -> None:
    """Prints rank-1 accuracy on the test pairs, with and without 3-pixel eye position errors."""
    photos, sketches = stack_examples(dataset.test, CUFS_SIZE)
    eyes = AlignmentTemplate.from_photos(as_float(photos[:100])).eyes
    assert eyes is not None, "the dataset's faces must be aligned"
    rng = np.random.default_rng(0)

    def misalign_faces(faces: np.ndarray, direction_count: int) -> np.ndarray:
        errors = 3 * np.exp(2j * np.pi * rng.random((len(faces), direction_count)))
        wrong_eyes = (Eyes.from_points(eyes.points + error) for error in errors)
        return np.stack(list(map(functools.partial(align_image, target=eyes), faces, wrong_eyes)))

    cases = {
        "no error": (sketches, photos),
        "sketch, shared error": (misalign_faces(sketches, 1), photos),
        "sketch, error per eye": (misalign_faces(sketches, 2), photos),
        "photo, error per eye": (sketches, misalign_faces(photos, 2)),
    }
    metric = Metric.load(Path(FLAGS.metric))
    recognizers: dict[str, Metric] = {"default": metric}
    if FLAGS.learn:
        train_photos, train_sketches = stack_examples(dataset.train, CUFS_SIZE)
        recognizers["with pairs"] = learn_metric(train_sketches, train_photos, metric)
    print(f"FaReS: {(identity_ranks(sketches, photos, PAPER) == 1).mean():.1%}")
    for name, recognizer in recognizers.items():
        for case, faces in cases.items():
            hits = identity_ranks(*faces, recognizer) == 1
            print(f"{name:<12}{case:<24}{hits.mean():7.1%}  {hits.sum()} of {len(hits)}")


def time_large_gallery(dataset: Dataset) -> None:
    """Times 1,000 probes against `--gallery` faces through the Python API, with compilation."""
    photos, sketches = _load_faces(dataset)
    enrol_time, gallery = time_call(lambda: enrol(generate_shifted_faces(photos, FLAGS.gallery)))
    search_time, _ = time_call(lambda: gallery.search(generate_shifted_faces(sketches, 1000)))
    peak = format_peak_memory(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print(f"Enrol {FLAGS.gallery:,}: {enrol_time:.1f} s. Search: {search_time:.1f} s. {peak}")


def time_small_command(dataset: Dataset) -> None:
    """Times `c2f recognize` on 100 and 100 files, three times. The first may fill the cache."""
    _time_command(dataset, 100, 100, repeats=3)


def time_large_command(dataset: Dataset) -> None:
    """Times `c2f recognize --aligned` on 1,000 probes and `--gallery` photos."""
    _time_command(dataset, 1000, FLAGS.gallery, aligned=True)


CASES = {
    "accuracy": measure_accuracy,
    "gallery": time_large_gallery,
    "shell": time_small_command,
    "files": time_large_command,
}


def _load_faces(dataset: Dataset) -> tuple[list[np.ndarray], list[np.ndarray]]:
    photos, sketches = stack_examples(dataset.test[:100], CUFS_SIZE)
    return [preprocess_face(photo) for photo in photos], list(sketches)


def _time_command(
    dataset: Dataset, probe_count: int, face_count: int, *, repeats: int = 1, aligned: bool = False
) -> None:
    with tempfile.TemporaryDirectory() as root:
        (photos, sketches), gallery, probes = _load_faces(dataset), Path(root, "a"), Path(root, "b")
        write_linked_faces(gallery, photos, face_count)
        write_linked_faces(probes, sketches, probe_count)
        for _ in range(repeats):
            cost = measure_command("recognize", aligned=aligned, gallery=gallery, probes=probes)
            print(f"recognize, {probe_count:,} probes, {face_count:,} photos: {cost}", flush=True)


def main(_: Sequence[str] = ()) -> None:
    """Runs the cases in `--cases`."""
    dataset = open_dataset(Path(FLAGS.data))
    print(describe_hardware())
    for name in FLAGS.cases:
        CASES[name](dataset)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "A dataset of aligned faces.", required=True)
    flags.DEFINE_list("cases", "accuracy", f"Any of {', '.join(CASES)}.")
    flags.DEFINE_string("metric", str(METRIC_FILE), "For accuracy: from `tools.bundle_metric`.")
    flags.DEFINE_boolean("learn", False, "For accuracy: also learns from the training pairs.")
    flags.DEFINE_integer("gallery", 100_000, "For gallery and files: the number of faces.")
    app.run(main)
