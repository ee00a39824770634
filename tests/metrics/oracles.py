"""SSIM and Scoot from scikit-image, for images in [0, 1]."""

import itertools

import numpy as np
from skimage.feature import graycomatrix, graycoprops
from skimage.metrics import structural_similarity


def compute_ssim(image, reference, **options):
    options |= {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    return structural_similarity(np.float64(image), np.float64(reference), sigma=1.5, **options)


def compute_scoot(image, reference):
    return 1 / (1 + np.linalg.norm(_compute_texture(image) - _compute_texture(reference)))


def _compute_texture(image):
    """Follows the authors' algorithm, with scikit-image's co-occurrence statistics."""
    levels = np.digitize(np.rint(image * 255), [42.5, 85, 127.5, 170, 212.5]).astype(np.uint8)
    rows, columns = (itertools.pairwise(n * np.arange(5) // 4) for n in image.shape)
    angles = -np.pi / 4 * np.arange(4)  # scikit-image measures angles with rows pointing down.
    statistics = []
    for (top, bottom), (left, right) in itertools.product(rows, columns):
        counts = graycomatrix(levels[top:bottom, left:right], [1], angles, levels=6)
        matrix = np.floor(counts.mean(3, keepdims=True) + 0.5)
        statistics += [graycoprops(matrix, name).item() for name in ("contrast", "ASM")]
    return np.array(statistics)
