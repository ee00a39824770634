"""Reference implementations of the express paper's functions, under the same names."""

import numpy as np
import skimage.filters
import skimage.transform
from scipy import ndimage
from scipy.spatial.distance import cdist

from c2f_jax.express.filter import BLUR, GAIN
from c2f_jax.express.jitter import COLUMN_BOUNDARIES, ROW_BOUNDARIES
from c2f_jax.express.pca import make_triangle_indices
from c2f_jax.express.recognizer import PAPER, FaReS

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def express_sketch(photo: np.ndarray) -> np.ndarray:
    """Returns the express sketch of one photo."""
    sigma = BLUR * max(photo.shape[:2])
    blurred = skimage.filters.gaussian(photo, sigma, mode="reflect", channel_axis=-1)
    difference = np.clip(GAIN * (blurred - photo), 0, 1)
    return (1 - difference + difference * photo) @ _LUMA


def jitter(sketch: np.ndarray, displacements: np.ndarray) -> np.ndarray:
    """Returns one sketch with its boundaries displaced."""
    axes, boundaries = [], (ROW_BOUNDARIES, COLUMN_BOUNDARIES)
    shifts_by_axis = np.split(displacements, [len(ROW_BOUNDARIES)])
    for positions, shifts, length in zip(boundaries, shifts_by_axis, sketch.shape, strict=True):
        knots = np.array([0, *positions.values(), 1]) * (length - 1)
        axes.append(np.interp(np.arange(length), knots + np.pad(shifts, 1), knots))
    grid = np.stack(np.meshgrid(*axes, indexing="ij"))
    return skimage.transform.warp(sketch, grid, order=1, mode="edge", clip=False)


def quality_index(x: np.ndarray, y: np.ndarray) -> float:
    """Returns Q of one pair."""
    mean_x, mean_y = x.mean(), y.mean()
    covariance = ((x - mean_x) * (y - mean_y)).mean()
    return 4 * covariance * mean_x * mean_y / ((x.var() + y.var()) * (mean_x**2 + mean_y**2))


def windowed_quality_index(x: np.ndarray, y: np.ndarray) -> float:
    """Returns the mean Q of one pair's 8x8 windows. Constant windows need float64."""
    x, y = x.astype(np.float64), y.astype(np.float64)
    mean_x, mean_y, squares, product = (
        ndimage.uniform_filter(moment, 8)[4:-3, 4:-3] for moment in (x, y, x * x + y * y, x * y)
    )
    mean_squares, mean_product = mean_x**2 + mean_y**2, mean_x * mean_y
    ratios = (
        np.divide(2 * a, b, out=np.ones_like(a), where=b > 1e-12)
        for a, b in ((product - mean_product, squares - mean_squares), (mean_product, mean_squares))
    )
    return (next(ratios) * next(ratios)).mean()


def phase_correlation_peak(x: np.ndarray, y: np.ndarray) -> float:
    """Returns the peak of one pair's phase correlation."""
    cross = np.fft.rfft2(x) * np.fft.rfft2(y).conj()
    return np.fft.irfft2(cross / np.maximum(np.abs(cross), 1e-10), x.shape).max()


def identity_ranks(sketches: np.ndarray, photos: np.ndarray, fares: FaReS = PAPER) -> np.ndarray:
    """Returns FaReS's ranks, for grayscale uint8 faces."""
    probes, gallery = (x[:, *fares.crop.slices] / np.float32(255) for x in (sketches, photos))
    centred = gallery - gallery.mean(0)
    rows, columns = (
        np.ascontiguousarray(np.linalg.eigh(flat.T @ flat)[1][:, : -fares.d - 1 : -1])
        for flat in (x.reshape(-1, x.shape[2]) for x in (centred.transpose(0, 2, 1), centred))
    )
    indices = make_triangle_indices(fares.d)
    features = ((rows.T @ x @ columns)[:, *indices] for x in (probes, gallery))
    distances = cdist(*map(np.ascontiguousarray, features), "cityblock")
    return (distances <= distances.diagonal()[:, None]).sum(1)


def find_nearest(probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """Returns the index of each probe's nearest row of `gallery`, by L1 distance."""
    return cdist(probes, gallery, "cityblock").argmin(1)
