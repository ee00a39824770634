import jax
import jax.numpy as jnp
import numpy as np
import pytest

from c2f_jax import (
    Bank,
    FineSettings,
    Fit,
    InputError,
    Overlap,
    find_candidates,
    index_bank,
    refine,
)

CANDIDATES, MAP = np.zeros((6, 5, 2, 3), int), np.ones((6, 5))
MASK = np.arange(5) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, c, b: refine(p[1:], c[1:], b), "bank's"),
        (lambda p, c, b: refine(p[None], c, b), "photo has shape"),
        (lambda p, c, b: refine(np.stack([p] * 3), c, b), "photo has shape"),
        (lambda p, c, b: refine(p, np.stack([c] * 3, -1), b), "coarse has shape"),
        (lambda p, c, b: refine(p * 255, c, b), r"in \[0, 1\]"),
        (lambda p, c, b: refine(jnp.asarray(p * 255), c, b), r"in \[0, 1\]"),
        (lambda p, c, b: refine(p, jnp.asarray(1 - 2 * c), b), r"in \[0, 1\]"),
        (lambda p, c, b: refine(p, jnp.asarray(c * np.nan), b), "finite"),
        (lambda p, c, b: refine(p, c, Bank(b.sketches, b.sketches)), "from_images"),
        (lambda p, c, b: refine(p * np.nan, c, Bank.from_features(b.photos, b.sketches)), "NaN"),
        (lambda p, c, b: refine(p, c, b, FineSettings(overlap=11)), "fine.overlap"),
        (lambda p, c, b: refine(p, c, b, FineSettings(alpha=-1.0)), "fine.alpha"),
        (lambda p, c, b: refine(p, c, b, FineSettings(alpha=-MAP)), "fine.alpha"),
        (lambda p, c, b: refine(p, c, b, FineSettings(beta=jnp.asarray(-1.0))), "fine.beta"),
        (lambda p, c, b: refine(p, c, b, FineSettings(keep=MAP * np.nan)), "fine.keep"),
        (lambda p, c, b: refine(p, c, b, FineSettings(keep=MAP.T)), "fine.keep is a map"),
        (lambda p, c, b: refine(p, c, b, FineSettings(patch_size=26)), "smaller than one patch"),
        (lambda p, c, b: refine(p, c, b, allowed=np.zeros(5, bool)), "at least one"),
        (lambda p, c, b: refine(p, c, b, allowed=np.ones(4, bool)), "5 booleans"),
        (lambda p, c, b: refine(p, c, b, allowed=[0, 1, 2, 3, 4]), "5 booleans"),
        (lambda p, c, b: refine(p, c, b, allowed=MASK, candidates=CANDIDATES), "replaces"),
        (lambda p, c, b: refine(p, c, b, candidates=CANDIDATES[1:]), "candidates has"),
        (lambda p, c, b: refine(p, c, b, candidates=CANDIDATES + 0.5), "integers"),
        (lambda p, c, b: refine(p, c, b, candidates=CANDIDATES - 1), "out of range"),
        (lambda p, c, b: refine(p, c, b, candidates=CANDIDATES + np.array([5, 0, 0])), "range"),
        (lambda p, c, b: refine(p, c, b, candidates=CANDIDATES + np.array([0, 0, 15])), "range"),
        (lambda p, c, b: refine(p, c, b, terms=[]), "one or more"),
        (lambda p, c, b: refine(p, c, b, terms=[Fit("edges")]), "choose one of sketch, photo"),
        (lambda p, c, b: refine(p, c, b, terms=[Fit("photo", -1.0)]), "Fit.weight"),
        (lambda p, c, b: refine(p, c, b, terms=[Overlap("photo", MAP)]), "expected a scalar"),
        (lambda p, c, b: refine(p, c, b, guides={"edges": (p, b.photos)}), "has shapes"),
        (lambda p, c, b: refine(p, c, b, guides={"photo": (p, b.photos)}), "not named"),
        (lambda p, c, b: Bank.from_images(b.photos[1:], b.sketches), "each sketch"),
        (lambda p, c, b: Bank.from_images(b.photos * 255, b.sketches), r"in \[0, 1\]"),
        (lambda p, c, b: Bank.from_images(*np.ones((2, 30, 25, 3))), "a stack of images"),
        (lambda p, c, b: Bank.from_images(*np.ones((2, 5, 3, 30, 25))), "a stack of images"),
        (lambda p, c, b: Bank.from_features(b.photos * np.inf, b.sketches), "NaN"),
        (lambda p, c, b: find_candidates(p, b.sketches), "the query has shape"),
        (lambda p, c, b: find_candidates(b.photos[0] * np.nan, b.photos), "NaN"),
        (lambda p, c, b: find_candidates(b.photos[0], b.photos, allowed=[1, 2]), "5 booleans"),
    ],
)
def test_bad_input_names_its_cause(toy, call, message):
    with pytest.raises(InputError, match=message):
        call(*toy)


def test_an_index_is_rejected_with_another_bank_or_other_settings(toy):
    bank = toy[2]
    other_banks = [
        jax.tree.map(lambda images: images[::-1], bank),
        Bank(bank.photos, bank.sketches.at[2, 3, 4].add(-1 / 255)),
        jax.tree.map(lambda images: images[1:], bank),
    ]
    for index in (*map(index_bank, other_banks), index_bank(bank, FineSettings(overlap=5))):
        with pytest.raises(InputError, match="another bank"):
            refine(*toy, index=index)
        with pytest.raises(InputError, match="another bank"):
            jax.jit(lambda photo, index=index: refine(photo, *toy[1:], index=index))(toy[0])
