"""Unmixes a noisy hyperspectral image into fractions of known materials, with smoothing.

python examples/unmixing.py [jasper_ridge.npz]
"""

import sys

import numpy as np
from scipy import ndimage, special

from c2f_jax import qp


def make_scene(side: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Returns a synthetic [side, side, 198] cube, and the spectra of its four materials."""
    rng = np.random.default_rng(0)
    spectra = 0.3 + ndimage.gaussian_filter(rng.normal(0, 0.5, (4, 198)), (0, 8))
    fields = ndimage.gaussian_filter(rng.normal(size=(side, side, 4)), (6, 6, 0))
    return special.softmax(4 * fields / fields.std(), axis=-1) @ spectra, spectra


def unmix_cube(cube: np.ndarray, spectra: np.ndarray, strength: float) -> np.ndarray:
    """Minimises |w @ spectra - pixel|^2, plus `strength` times neighbours' squared differences."""
    fractions = qp.solve_graph(
        -2 * cube.reshape(-1, cube.shape[-1]) @ spectra.T,
        qp.make_grid_edges(cube.shape[:2]),
        quadratic=(spectra @ spectra.T)[None],  # one block, shared by all pixels
        smoothness=strength,
    )
    return np.reshape(fractions, (*cube.shape[:2], -1))


def main(cube: np.ndarray, spectra: np.ndarray, noise: float = 0.3) -> dict[str, np.ndarray]:
    """Returns the fractions of the clean cube, and of a noisy copy without and with smoothing."""
    noisy = cube + np.random.default_rng(1).normal(0, noise, cube.shape)
    return {
        "clean": unmix_cube(cube, spectra, 0.0),
        "noisy": unmix_cube(noisy, spectra, 0.0),
        "smoothed": unmix_cube(noisy, spectra, 2.0),
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        scene = np.load(sys.argv[1])
        results = main(scene["cube"] / 5000, scene["endmembers"])
    else:
        results = main(*make_scene())
    for name in ("noisy", "smoothed"):
        error = np.sqrt(np.square(results[name] - results["clean"]).mean())
        print(f"{name}: RMS error of the fractions {error:.3f}")
