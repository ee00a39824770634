import numpy as np
import pytest
from scipy.spatial.distance import cdist

from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.training.exemplars import BankSettings, build_bank, expand_group, group_similar_faces


def test_each_exemplar_averages_at_least_bank_people_pairs(toy_data):
    examples = open_dataset(toy_data).train[:11]
    sketches = stack_examples(examples)[1] / 255
    flat = sketches.reshape(11, -1)
    groups = group_similar_faces(flat @ flat.T, 4)
    assert sorted(map(len, groups)) == [4, 7]
    assert sorted(np.concatenate(groups)) == list(range(11))
    bank, allowed = build_bank(examples, (48, 40), BankSettings(people=4))
    assert [np.flatnonzero(~column).tolist() for column in allowed.T] == list(map(sorted, groups))
    np.testing.assert_allclose(
        bank.sketches, [sketches[g].mean(0) for g in groups], atol=0.51 / 255
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_group_adds_the_fewest_neighbours_that_meet_the_correlation_limit(seed):
    sides = np.random.default_rng(seed).normal(size=(2, 40, 60))
    sides[seed % 2, 0] *= 6  # One outlier dominates the means that it is in.
    sides -= sides.mean(1, keepdims=True)

    def get_max_correlation(members):
        return max(1 - cdist(x[members].mean(0)[None], x, "cosine").min() for x in sides)

    members = expand_group(np.array([0, 1]), [x @ x.T for x in sides], 0.8)
    assert members[:2].tolist() == [0, 1]
    assert 2 < len(members) < 40
    assert (
        get_max_correlation(members)
        <= 0.8
        < min(get_max_correlation(members[:n]) for n in range(2, len(members)))
    )
    assert (np.diff(cdist(sides[0, :2].mean(0)[None], sides[0, members[2:]])) >= 0).all()


def test_a_limit_on_likeness_leaves_no_exemplar_of_one_person(toy_data):
    examples = open_dataset(toy_data).train
    bank, allowed = build_bank(examples, (48, 40), BankSettings(likeness=0.99))
    assert (~allowed).sum(0).min() > 1
    means = [stack_examples(examples)[1][~column].mean(0) for column in allowed.T]
    np.testing.assert_allclose(255 * bank.sketches, means, atol=0.51)
