"""The change in a model's SSIM under other backgrounds, exposures and colour.

python -m benchmarks.robustness --data=CUFS/cuhk
"""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import skimage.data
from absl import app, flags

import c2f_jax
from c2f_jax.data.backgrounds import detect_backdrop
from c2f_jax.data.dataset import open_dataset
from c2f_jax.experiments.evaluation import run_methods
from c2f_jax.experiments.statistics import estimate_mean
from c2f_jax.image.conversion import as_float, convert_channels
from c2f_jax.image.geometry import resize_and_crop

# Real photographs, unlike the synthetic backgrounds of training.
_SCENES = ("coffee", "rocket", "chelsea", "brick", "grass", "coins", "page", "immunohistochemistry")


def replace_backdrop(photos: np.ndarray) -> np.ndarray:
    """Returns `photos` in front of scikit-image's sample scenes."""
    scenes = [
        resize_and_crop(getattr(skimage.data, name)(), (photos.shape[1], photos.shape[2]))
        for name in _SCENES
    ]
    colour = np.stack([convert_channels(np.atleast_3d(as_float(scene)), 3) for scene in scenes])
    mask = np.asarray(jax.jit(jax.vmap(detect_backdrop))(photos))
    return photos + mask * (colour[np.arange(len(photos)) % len(colour)] - photos)


def adjust_exposure(photos: np.ndarray, stops: float) -> np.ndarray:
    """Returns `photos` with `stops` more exposure, clipped to [0, 1]."""
    return (photos * 2 ** (stops / 2.2)).clip(0, 1)


def run_benchmark(data: Path, workdir: str | None) -> None:
    """Prints the change under each condition, with its 95% interval."""
    model = c2f_jax.load(workdir)
    conditions: dict[str, Callable[..., np.ndarray]] = {
        "studio": model.sketch,
        "cluttered background": lambda photos: model.sketch(replace_backdrop(photos)),
        "one stop over": lambda photos: model.sketch(adjust_exposure(photos, 1)),
        "one stop under": lambda photos: model.sketch(adjust_exposure(photos, -1)),
        "black and white": lambda photos: model.sketch(convert_channels(photos, 1)),
    }
    table = run_methods(conditions, open_dataset(data).test, model.size, None)
    for name, scores in table.items():
        change = estimate_mean(scores["ssim"] - table["studio"]["ssim"])
        print(f"{name:<21} SSIM {scores['ssim'].mean():.4f}  {change:+.4f}")


if __name__ == "__main__":
    DATA = flags.DEFINE_string("data", None, "The CUHK directory.", required=True)
    WORKDIR = flags.DEFINE_string("workdir", None, "A model other than the bundled one.")
    app.run(lambda _: run_benchmark(Path(DATA.value), WORKDIR.value))
