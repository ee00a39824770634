"""The fine stage in NumPy and C OSQP: the peer in the benchmark, and the oracle of the tests.

It shares no code with the package. Images carry a channel axis: [H, W, C], and [M, H, W, C] for
exemplars.
"""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse

from benchmarks.qp_reference import run_osqp
from c2f_jax import FineSettings


def compute_corners(shape: tuple[int, ...], settings: FineSettings) -> np.ndarray:
    """Returns [I, J, 2]: the top row and left column of every patch."""
    size, stride = settings.patch_size, settings.patch_size - settings.overlap
    tops, lefts = (sorted({*range(0, n - size, stride), n - size}) for n in shape[:2])
    return np.stack(np.meshgrid(tops, lefts, indexing="ij"), axis=-1)


class Searcher:
    """Exact search by one matrix product for each patch, shared by a batch of queries."""

    def __init__(self, exemplars: np.ndarray, settings: FineSettings) -> None:
        size = settings.patch_size
        self._settings = settings
        pixels = np.ascontiguousarray(np.moveaxis(exemplars, 0, -1)) - 0.5
        # [C, P, P, top, left, M], so that copying a window reads contiguous memory.
        windows = sliding_window_view(pixels, (size, size), (0, 1))
        self._patches = windows.transpose(2, 4, 5, 0, 1, 3)
        squares = np.square(pixels, dtype=np.float64).sum(2)
        means = ndimage.uniform_filter(squares, (size, size, 1), origin=(-(size // 2),) * 2 + (0,))
        self._norms = (means[: len(windows), : windows.shape[1]] * size**2).astype(pixels.dtype)

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        """Returns [B, I, J, K, 3]: the (exemplar, top, left) of each patch's candidates."""
        size, radius = self._settings.patch_size, self._settings.search_radius
        count = self._settings.candidates
        grid = compute_corners(queries.shape[1:], self._settings)
        queries = np.moveaxis(queries, -1, 1) - 0.5
        positions = np.empty((len(queries), *grid.shape[:2], count, 3), int)
        for i, j in np.ndindex(grid.shape[:2]):
            y, x = grid[i, j]
            rows, columns = (slice(max(v - radius, 0), v + radius + 1) for v in (y, x))
            norms = self._norms[rows, columns]
            window = self._patches[:, :, :, rows, columns].reshape(-1, norms.size)
            patches = queries[:, :, y : y + size, x : x + size].reshape(len(queries), -1)
            distances = -2 * patches @ window
            distances += norms.ravel()
            best = np.argpartition(distances, count - 1, axis=1)[:, :count]
            top, left, exemplar = np.unravel_index(best, norms.shape)
            positions[:, i, j] = np.stack([exemplar, top + rows.start, left + columns.start], -1)
        return positions


def reconstruct_sketch(
    photo: np.ndarray,
    coarse: np.ndarray,
    photos: np.ndarray,
    sketches: np.ndarray,
    candidates: np.ndarray,
    settings: FineSettings,
    *,
    accuracy: float,
) -> np.ndarray:
    """Minimises Eq. 9 over these [I, J, K, 3] candidates in float64, and stitches them."""
    size = settings.patch_size
    grid = compute_corners(coarse.shape, settings)
    height, width, count, _ = candidates.shape

    def extract_patches(images: np.ndarray, positions: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(images, (size, size), (1, 2))
        return windows[tuple(np.moveaxis(positions, -1, 0))].astype(np.float64)

    # OSQP converges far sooner with the targets subtracted from the candidates.
    origins = np.concatenate([np.zeros((height, width, 1), int), grid], axis=-1)[:, :, None]
    patches = extract_patches(sketches, candidates)
    errors = {
        "sketch": patches - extract_patches(coarse[None], origins),
        "photo": extract_patches(photos, candidates) - extract_patches(photo[None], origins),
    }
    quadratic = _build_quadratic(errors, grid, settings)
    weights = run_osqp(quadratic, np.zeros((height, width, count)), accuracy).clip(0)
    mixed = np.einsum("ijk,ijkcyx->ijyxc", weights / weights.sum(-1, keepdims=True), patches)

    total, coverage = np.zeros((2, *coarse.shape))
    for (y, x), patch in zip(grid.reshape(-1, 2), np.concatenate(mixed), strict=True):
        total[y : y + size, x : x + size] += patch
        coverage[y : y + size, x : x + size] += 1
    return total / coverage


def _build_quadratic(
    errors: dict[str, np.ndarray], grid: np.ndarray, settings: FineSettings
) -> sparse.bsr_matrix:
    """Returns the upper blocks of Q (Eq. 11) from [I, J, K, C, P, P] errors."""
    height, width, count = errors["sketch"].shape[:3]
    size, indices = settings.patch_size, np.arange(height * width).reshape(height, width)

    def compute_gram(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        flat = (*a.shape[:-3], -1)
        return a.reshape(flat) @ b.reshape(flat).swapaxes(-1, -2)

    diagonal = np.zeros((height, width, count, count))
    for weight, side in ((settings.alpha, "sketch"), (settings.beta, "photo")):
        diagonal += np.asarray(weight)[..., None, None] * compute_gram(errors[side], errors[side])
    blocks = {}
    overlapping, smoothness = errors[settings.overlap_on], np.asarray(settings.smoothness)
    for a, step in itertools.product(np.ndindex(height, width), ((1, 0), (0, 1))):
        b = (a[0] + step[0], a[1] + step[1])
        if b[0] < height and b[1] < width:
            dy, dx = grid[b] - grid[a]
            if max(dy, dx) == size:
                continue
            first = overlapping[a][..., dy:, dx:]
            second = overlapping[b][..., : size - dy, : size - dx]
            diagonal[a] += smoothness * compute_gram(first, first)
            diagonal[b] += smoothness * compute_gram(second, second)
            blocks[indices[a], indices[b]] = -smoothness * compute_gram(first, second)
    blocks |= {(indices[a], indices[a]): diagonal[a] for a in np.ndindex(height, width)}
    rows, columns = np.array(sorted(blocks)).T
    starts = np.searchsorted(rows, np.arange(height * width + 1))
    values = np.stack([blocks[key] for key in sorted(blocks)])
    return sparse.bsr_matrix((values, columns, starts), shape=(height * width * count,) * 2)
