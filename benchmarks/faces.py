"""Accuracy and speed of face detection.

python -m benchmarks.faces --data=DATA [--part=eyes ...]

DATA contains cufs/, cufsf/, fs2k/, portraits/ and everyday/fairface/, and also everyday/london/ and
unaligned/, each with an eyes.csv.
"""

import functools
from pathlib import Path

import numpy as np
import skimage.data
import skimage.feature
import skimage.util
from absl import app, flags
from PIL import Image

from benchmarks.timing import time_call
from c2f_jax.data.dataset import open_dataset
from c2f_jax.data.eyes import EYES_FILE, read_eyes
from c2f_jax.data.images import read_photo
from c2f_jax.faces import align_faces, duplicates, find_eyes
from c2f_jax.image.geometry import Eyes
from c2f_jax.io.files import find_images

_FACE_WIDTH = 2.3  # cheek to cheek, in interocular distances
_IMAGES_WITHOUT_FACES = (
    "brick cat cell checkerboard clock coffee coins colorwheel grass gravel horse "
    "hubble_deep_field immunohistochemistry logo microaneurysms moon page retina rocket "
    "shepp_logan_phantom text"
)


def measure_eye_error(data: Path) -> None:
    """Prints the eye error on the unaligned images, before and after rotation and scaling."""
    directory, rng = data / "unaligned", np.random.default_rng(0)
    table = read_eyes(directory / EYES_FILE)
    for kind in ("photos", "sketches"):
        cases = [(read_photo(directory / n), e) for n, e in table.items() if n.startswith(kind)]
        _print_errors(kind, [_measure_error(*case) for case in cases])
        errors = []
        for image, truth in cases:
            for width in np.geomspace(60, 1500, 5):
                angle = rng.choice([-20, 20, *rng.uniform(-20, 20, 2)])
                errors.append(_measure_error(*_warp_image(image, truth, angle, width)))
        _print_errors(f"{kind}, rotated and scaled", errors)


def measure_in_the_wild(data: Path) -> None:
    """Prints the detection rate on FairFace, and the eye error on the London Set."""
    found = [bool(find_eyes(read_photo(file))) for file in find_images(data / "everyday/fairface")]
    print(f"FairFace: a face in {sum(found)} of {len(found)}")
    table = read_eyes((directory := data / "everyday/london") / EYES_FILE)
    _print_errors(
        "London",
        [_measure_error(read_photo(directory / name), truth) for name, truth in table.items()],
    )


def report_duplicates(data: Path) -> None:
    """Prints the pairs of photos, across all datasets, that are classified as duplicates."""
    datasets = [open_dataset(data / name) for name in ("cufs", "cufsf", "fs2k")]
    examples = [example for dataset in datasets for example in dataset.train + dataset.test]
    fingerprints = duplicates.compute_fingerprints(examples, faces=True)
    matches = duplicates.find_duplicates(fingerprints, duplicates.compute_hash_bits(fingerprints))
    pairs = np.argwhere(np.triu(matches | matches.T, 1))
    print(f"{len(pairs)} pairs of duplicates among {len(examples)} photos")
    for first, second in pairs:
        print(" ", examples[first].name, examples[second].name)


def count_unchanged_crops(data: Path) -> None:
    """Prints how many CUFS crops `align_faces` returns unchanged."""
    files = find_images(data / "cufs")
    changed = [f for f in files if not np.array_equal(align_faces(i := read_photo(f)), [i])]
    print(f"{len(files) - len(changed)} of {len(files)} CUFS images are unchanged", *changed)


def compare_face_counts(data: Path) -> None:
    """Prints the face count and time per image, for `find_eyes` and scikit-image's cascade."""
    cascade = skimage.feature.Cascade(skimage.data.lbp_frontal_face_cascade_filename())
    images = {file.name: read_photo(file) for file in find_images(data / "portraits")}
    images |= {
        name: getattr(skimage.data, name)()
        for name in ["astronaut", *_IMAGES_WITHOUT_FACES.split()]
    }
    find_eyes(images["astronaut"])
    print(f"{'':<22}{'find_eyes':>14}{'cascade':>14}")
    for name, image in images.items():
        image = np.asarray(Image.fromarray(skimage.util.img_as_ubyte(image)).convert("L"))
        detect = functools.partial(cascade.detect_multi_scale, image, 1.2, 1, (36, 36), image.shape)
        runs = time_call(functools.partial(find_eyes, image)), time_call(detect)
        print(f"{name:<22}" + "".join(f"{len(found):>5}{1e3 * t:6.0f} ms" for t, found in runs))


def _warp_image(
    image: np.ndarray, truth: Eyes, angle: float, width: float
) -> tuple[np.ndarray, Eyes]:
    """Rotates by `angle` degrees and scales the face to `width`, independently of `align_image`."""
    zoom = width / _FACE_WIDTH / abs(truth.points[1] - truth.points[0])
    before = Image.fromarray(image).convert("L")
    rotated = before.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=200)
    after = rotated.resize([round(zoom * n) for n in rotated.size], Image.Resampling.LANCZOS)
    start, end = (complex(i.width - 1, i.height - 1) / 2 for i in (before, after))
    points = end + (truth.points - start) * zoom * np.exp(-1j * np.radians(angle))
    return np.asarray(after), Eyes.from_points(points)


def _measure_error(image: np.ndarray, truth: Eyes) -> float:
    """Returns the eye error, which is infinite unless exactly one face is detected."""
    found = find_eyes(image)
    return found[0].compute_error(truth) if len(found) == 1 else np.inf


def _print_errors(name: str, errors: list[float]) -> None:
    print(
        f"{name:<28}median {np.median(errors):.1%}, worst {max(errors):.1%}, "
        f"{sum(error < 0.1 for error in errors)} of {len(errors)} under 10%"
    )


if __name__ == "__main__":
    PARTS = {
        "eyes": measure_eye_error,
        "everyday": measure_in_the_wild,
        "copies": report_duplicates,
        "aligned": count_unchanged_crops,
        "counts": compare_face_counts,
    }
    DATA = flags.DEFINE_string("data", None, "The directory described above.", required=True)
    SELECTED = flags.DEFINE_multi_enum("part", list(PARTS), list(PARTS), "The benchmarks to run.")

    def main(_: object) -> None:
        """Runs the selected parts."""
        for name in SELECTED.value:
            PARTS[name](Path(DATA.value))

    app.run(main)
