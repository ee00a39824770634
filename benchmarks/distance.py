"""The distance between a set of sketches and the reference set, by a measure not used as a loss.

python -m benchmarks.distance --reference=DIR --input=DIR [--input=DIR ...]

It is the kernel distance (Binkowski et al. 2018) between DINOv2-small's features of the two sets.
It needs torch and transformers, and downloads facebook/dinov2-small.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from absl import app, flags
from PIL import Image

_SIDE, _BATCH_SIZE, _RESAMPLE_COUNT = 224, 16, 200
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def extract_features(network: torch.nn.Module, files: Sequence[Path]) -> np.ndarray:
    """Returns the class token of each image, resized to a square without cropping."""
    features = []
    for start in range(0, len(files), _BATCH_SIZE):
        images = (Image.open(file).convert("RGB") for file in files[start : start + _BATCH_SIZE])
        pixels = np.array([p.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC) for p in images])
        batch = torch.from_numpy((pixels / np.float32(255) - _MEAN) / _STD)
        with torch.inference_mode():
            features.append(network(batch.permute(0, 3, 1, 2)).pooler_output.numpy())
    return np.concatenate(features).astype(np.float64)


def compute_mmd(x: np.ndarray, y: np.ndarray) -> float:
    """Returns the unbiased squared MMD with a cubic kernel. Row n of both sets is one identity."""
    xx, xy, yy = ((a @ b.T / a.shape[1] + 1) ** 3 for a, b in ((x, x), (x, y), (y, y)))
    return float((xx + yy - 2 * xy)[~np.eye(len(x), dtype=bool)].mean())


def run_benchmark(reference: Path, directories: Sequence[Path]) -> None:
    """Prints each directory's distance, with its deviation over random halves of the identities."""
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    names = sorted(file.relative_to(reference) for file in reference.rglob("*.png"))
    y, rng = extract_features(network, [reference / n for n in names]), np.random.default_rng(0)
    for directory in directories:
        x = extract_features(network, [directory / name for name in names])
        halves = (rng.permutation(len(names))[::2] for _ in range(_RESAMPLE_COUNT))
        error = 2 * np.std([compute_mmd(x[half], y[half]) for half in halves])
        print(f"{directory}: {compute_mmd(x, y):.2f} ±{error:.2f}, on {len(names)}")


if __name__ == "__main__":
    REFERENCE = flags.DEFINE_string("reference", None, "The reference PNG files.", required=True)
    INPUTS = flags.DEFINE_multi_string("input", None, "Sketches of the same names.", required=True)
    app.run(lambda _: run_benchmark(Path(REFERENCE.value), list(map(Path, INPUTS.value))))
