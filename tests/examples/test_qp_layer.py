import inspect
import re

import numpy as np
import pytest

from examples import label_propagation, learn_edge_weights, unmixing

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::c2f_jax.qp.ConvergenceWarning")]


@pytest.mark.usefixtures("optimised")
def test_learned_edge_weights_improve_held_out_segmentations():
    labels = learn_edge_weights.main(side=24, step_count=100)
    errors = {name: np.mean(x != labels["true"]) for name, x in labels.items()}
    assert errors["learned"] < 0.7 * errors["uniform"]


def test_smoothing_lowers_the_error_of_unmixing():
    fractions = unmixing.main(*unmixing.make_scene(side=32))
    errors = {name: np.linalg.norm(x - fractions["clean"]) for name, x in fractions.items()}
    assert errors["smoothed"] < 0.6 * errors["noisy"]


def test_three_labels_classify_the_spirals():
    graph = label_propagation.make_spirals(1000)
    assert np.mean(label_propagation.propagate_labels(graph)[-1] == graph["labels"]) > 0.95


@pytest.mark.parametrize("example", [label_propagation, learn_edge_weights, unmixing])
def test_each_example_is_short_and_imports_no_private_module(example):
    code = inspect.getsource(example)
    assert len(code.splitlines()) < 60
    assert not re.search(r"(from|import) c2f_jax\.", code)
