import dataclasses

import numpy as np

from c2f_jax.data.dataset import open_dataset
from c2f_jax.recognition.learning import compute_scatter
from c2f_jax.recognition.preprocessing import preprocess_face
from tools import bundle_metric


def test_subsets_have_equal_weight_and_only_training_photos_are_recorded(toy_data):
    dataset = open_dataset(toy_data)
    subsets = dataset.train[:1], [dataclasses.replace(e, subset="b") for e in dataset.train[1:3]]
    metric = bundle_metric.learn_from_databases({"cufsf": subsets[0] + subsets[1]})
    assert [metric.has_seen(e) for e in dataset.train[:4]] == [True, True, True, False]
    pairs = (
        [[preprocess_face(e.images()[i]) for e in subset] for i in (1, 0)] for subset in subsets
    )
    expected = np.mean([compute_scatter(*faces).within for faces in pairs], 0)
    np.testing.assert_allclose(metric.to_scatter().within, expected, atol=1e-8)
