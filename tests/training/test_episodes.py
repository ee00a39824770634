import dataclasses

import jax
import numpy as np
import pytest

import c2f_jax
from c2f_jax.data.dataset import Dataset, Example
from c2f_jax.inference.serialization import save_model
from c2f_jax.style_transfer.network import StyleTransferSettings
from c2f_jax.training.batches import BatchLoader
from c2f_jax.training.config import TrainConfig
from c2f_jax.training.episodes import EpisodeLoader, GuidedPairs
from tests.synthetic import make_faces

SIDE = 48


def test_episode_references_are_other_people_by_the_same_artist():
    names = [(style, person) for style in ("ink", "wash") for person in "abc"]
    examples = [
        Example(f"{s}/{p}", "", None, style=s, alignment=(0, (SIDE, SIDE), 0)) for s, p in names
    ]
    numbered = np.broadcast_to(np.arange(6, dtype=np.uint8)[:, None, None], (6, SIDE, SIDE))
    config = TrainConfig.from_config({"episodes": {"drawings": 2}})
    episodes = EpisodeLoader(GuidedPairs(examples, np.stack([numbered] * 2, -1), numbered), config)
    for index in range(6):
        guide, sketches = episodes._load_pair(index, None, [index])
        assert guide[0, 0, 0] == sketches[0, 0, 0] == index
        assert sorted(sketches[0, 0]) == [index // 3 * 3 + person for person in range(3)]


def test_repeats_sets_the_samples_per_epoch():
    pair = Example("a", "", None)
    batches = BatchLoader([pair, dataclasses.replace(pair, repeats=3)], (SIDE, SIDE), 4, 0)
    assert sorted(batches.get_indices(5)) == [0, 1, 1, 1]


@pytest.mark.slow
def test_episodes_train_the_terms_through_the_qp_and_freeze_the_generator(toy_run, tmp_path):
    photos, sketches = (np.uint8(255 * x) for x in make_faces(6, (SIDE, SIDE)))
    examples = [Example(str(i), "", lambda i=i: (photos[i], sketches[i])) for i in range(6)]
    config = c2f_jax.read_config("smoke")
    config.episodes.update(drawings=1, side=SIDE, matching=0.0)
    config.imitator.width, config.loss.adversarial, config.data.validation_share = 4, 0.0, 0.0
    config.train.update(steps=3, checkpoint_every=3)
    first = c2f_jax.load(toy_run)
    template = dataclasses.replace(first.template, size=(SIDE, SIDE), eyes=None)
    without_bank = dataclasses.replace(
        first,
        template=template,
        bank=None,
        bank_styles=(),
        provenance=dataclasses.replace(first.provenance, has_real_exemplars=False),
    )
    save_model(without_bank, tmp_path / "first")
    dataset = Dataset(examples, [])
    c2f_jax.train(config, dataset, tmp_path / "run", init=tmp_path / "first")

    model = c2f_jax.load(tmp_path / "run")
    jax.tree.map(np.testing.assert_array_equal, model.params, first.params)
    # With no matching loss, these can have learned only through the QP.
    assert np.all(model.transfer_weights.params["params"]["terms"] != 0)
    assert np.all(model.transfer_weights.params["params"]["stroking"] != 0)
    assert model.transfer_weights.settings == StyleTransferSettings(width=4)
    with pytest.raises(c2f_jax.InputError, match="need --init"):
        c2f_jax.train(config, dataset, tmp_path / "other")
