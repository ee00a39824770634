"""The float64 reference: brute-force search, and the OSQP solve of `benchmarks.baseline`."""

import numpy as np

from benchmarks import baseline


def add_channel_axis(images, ndim):
    images = np.asarray(images, np.float64)
    return images if images.ndim == ndim else images[..., None]


def compute_distances(query, exemplars, positions, settings):
    """Returns the squared distance from each patch to each of its [I, J, K, 3] candidates."""
    size, corners = settings.patch_size, baseline.compute_corners(query.shape, settings)
    query, exemplars = add_channel_axis(query, 3), add_channel_axis(exemplars, 4)
    positions, distances = np.asarray(positions), np.empty(positions.shape[:3])
    for i, j, k in np.ndindex(distances.shape):
        (y, x), (m, top, left) = corners[i, j], positions[i, j, k]
        assert max(abs(top - y), abs(left - x)) <= settings.search_radius
        assert min(m, top, left) >= 0
        candidate = exemplars[m, top : top + size, left : left + size]
        distances[i, j, k] = np.square(candidate - query[y : y + size, x : x + size]).sum()
    return distances


def find_min_distances(query, exemplars, settings):
    """Returns each patch's K smallest distances, sorted. Missing candidates repeat the nearest."""
    size, radius, count = settings.patch_size, settings.search_radius, settings.candidates
    corners = baseline.compute_corners(query.shape, settings)
    query, exemplars = add_channel_axis(query, 3), add_channel_axis(exemplars, 4)
    windows = np.lib.stride_tricks.sliding_window_view(exemplars, (size, size), (1, 2))
    minima = np.empty((*corners.shape[:2], count))
    for i, j in np.ndindex(corners.shape[:2]):
        y, x = corners[i, j]
        near = windows[:, max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
        errors = near - query[y : y + size, x : x + size].transpose(2, 0, 1)
        smallest = np.sort(np.einsum("...cyx,...cyx", errors, errors), axis=None)[:count]
        minima[i, j] = np.sort(np.r_[smallest, np.full(count - len(smallest), smallest[0])])
    return minima


def find_candidates(photo, coarse, bank, settings):
    """Returns the candidates of both searches, for a test that need not compile a search."""
    sides = (coarse, bank.sketches), (photo, bank.photos)
    positions = [
        baseline.Searcher(add_channel_axis(exemplars, 4), settings)(add_channel_axis(x, 3)[None])
        for x, exemplars in sides
    ]
    return np.concatenate(positions, axis=3)[0].astype(np.int32)


def reconstruct_sketch(photo, coarse, bank, candidates, settings, accuracy=1e-6):
    """Returns the exact fine sketch for these `candidates`."""
    images = add_channel_axis(photo, 3), add_channel_axis(coarse, 3)
    exemplars = add_channel_axis(bank.photos, 4), add_channel_axis(bank.sketches, 4)
    arguments = *images, *exemplars, np.asarray(candidates), settings
    return baseline.reconstruct_sketch(*arguments, accuracy=accuracy).reshape(np.shape(coarse))


def assert_exact(result, photo, coarse, bank, settings):
    """Asserts that each search found the smallest distances, and the sketch is within 1/255."""
    sides = {"sketch": (coarse, bank.sketches), "photo": (photo, bank.photos)}
    searched = [side for name, side in sides.items() if settings.search in (name, "both")]
    candidates = np.split(np.asarray(result.candidates), len(searched), axis=2)
    for (query, exemplars), positions in zip(searched, candidates, strict=True):
        np.testing.assert_allclose(
            np.sort(compute_distances(query, exemplars, positions, settings)),
            find_min_distances(query, exemplars, settings),
            rtol=1e-5,
            atol=1e-9,
        )
    weights = np.asarray(result.weights)
    assert float(result.residual) <= settings.tolerance
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
    expected = reconstruct_sketch(photo, coarse, bank, result.candidates, settings)
    np.testing.assert_allclose(result.sketch, expected, rtol=0, atol=1 / 255)
