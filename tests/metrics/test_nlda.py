import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist

from c2f_jax.errors import InputError
from c2f_jax.metrics.nlda import MAX_PEOPLE, best_rate, get_training_size, nlda


def make_identities(count, noise, size=(12, 10), seed=0):
    rng = np.random.default_rng(seed)
    artist = rng.uniform(0.3, 0.7, (count, *size))
    return artist, np.clip(artist + rng.normal(0, noise, artist.shape), 0, 1)


def compute_explicit_nlda(artist, synthesised, train, test):
    """Runs PCA and null-space LDA on the pixels, with explicit scatter matrices."""
    artist, synthesised = (x.reshape(len(x), -1) for x in (artist, synthesised))
    samples = np.stack([artist[train], synthesised[train]])
    centred = samples - samples.mean((0, 1))
    basis = linalg.orth(np.concatenate(centred).T, rcond=1e-8)
    means = centred.mean(0) @ basis
    deviations = np.concatenate(centred @ basis - means)
    null = linalg.null_space(deviations.T @ deviations, rcond=1e-10)
    axes = basis @ null @ linalg.svd(null.T @ means.T @ means @ null)[0]
    gallery, probes = artist[test] @ axes, synthesised[test] @ axes
    return [
        np.mean(cdist(probes[:, :d], gallery[:, :d]).argmin(1) == np.arange(len(test)))
        for d in range(1, len(train))
    ]


@pytest.mark.parametrize(("count", "size"), [(40, (12, 10)), (27, (70, 66)), (4, (5, 5))])
def test_equals_the_explicit_computation(count, size):
    artist, synthesised = make_identities(count, 0.15, size)
    rng = np.random.default_rng(3)
    splits = [np.split(rng.permutation(count), [get_training_size(count)]) for _ in range(3)]
    expected = [compute_explicit_nlda(artist, synthesised, *split) for split in splits]
    np.testing.assert_allclose(nlda(artist, synthesised, splits=3, seed=3), expected)


def test_the_split_is_150_of_338_and_scales():
    assert [get_training_size(count) for count in (338, 100, 606, 4)] == [150, 44, 269, 2]
    assert nlda(*make_identities(30, 0.1)).shape == (20, 12)


def test_the_references_are_always_recognised():
    artist, _ = make_identities(20, 0)
    assert best_rate(nlda(artist, artist)) == (1, 1)


def test_a_constant_output_scores_the_random_rate():
    artist, _ = make_identities(20, 0)
    constant = np.broadcast_to(artist.mean(0), artist.shape)
    np.testing.assert_allclose(nlda(artist, constant), 1 / 11)
    np.testing.assert_allclose(nlda(constant, constant), 1 / 11)


def test_a_constant_offset_does_not_lower_the_rate():
    artist, _ = make_identities(30, 0)
    style = np.random.default_rng(1).uniform(-0.3, 0.3, artist.shape[1:])
    assert nlda(artist, artist + style).min() == 1


def test_uint8_and_floats_agree():
    pair = [np.uint8(x * 255) for x in make_identities(20, 0.2)]
    np.testing.assert_array_equal(nlda(*pair), nlda(*(x / 255 for x in pair)))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [(3, 3, "got 3"), (5, 6, "one shape"), (MAX_PEOPLE + 1, MAX_PEOPLE + 1, "to 2000")],
)
def test_invalid_batches_are_rejected(first, second, message):
    with pytest.raises(InputError, match=message):
        nlda(np.zeros((first, 5, 5)), np.zeros((second, 5, 5)))
