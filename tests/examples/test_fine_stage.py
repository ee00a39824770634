import inspect
import re

import pytest

from examples import learn_features, own_term, super_resolution, train_through_refine

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("optimised")
def test_training_through_refine_lowers_the_loss():
    losses = train_through_refine.main()
    assert losses[-1] < 0.8 * losses[0]


def test_the_edge_term_lowers_the_edge_error():
    errors = own_term.main()
    assert errors["with edges"] < 0.9 * errors["paper"]


def test_super_resolution_beats_bicubic():
    psnr = super_resolution.main()
    assert psnr["refined"] > psnr["bicubic"] + 0.5


@pytest.mark.usefixtures("optimised")
def test_learned_features_lower_the_held_out_loss():
    before, after = learn_features.main()
    assert after < 0.7 * before


@pytest.mark.parametrize(
    "example", [learn_features, own_term, super_resolution, train_through_refine]
)
def test_each_example_is_short_and_imports_no_private_module(example):
    code = inspect.getsource(example)
    assert len(code.splitlines()) < 60
    assert not re.search(r"(from|import) c2f_jax\.", code)
