import dataclasses
import itertools
import json

import numpy as np
import pytest
from PIL import Image

from benchmarks import express_peer as peer
from c2f_jax.data.dataset import Dataset, open_dataset, stack_examples
from c2f_jax.data.outputs import Origin
from c2f_jax.errors import InputError
from c2f_jax.experiments import express
from c2f_jax.express.jitter import draw_displacements
from c2f_jax.express.recognizer import FULL_FRAME, PAPER, Crop, FaReS
from c2f_jax.image.geometry import CUFS_SIZE
from c2f_jax.recognition import identity_ranks

pytestmark = pytest.mark.usefixtures("optimised")
ORIGIN = Origin("reproduce", "toy")
RECOGNIZERS = {"uncropped": FaReS(FULL_FRAME), "cropped": PAPER}


def load_reference_images(examples):
    """Returns the grey photos and both kinds of sketch, in [0, 255], using only the peer."""
    photos, sketches = stack_examples(examples, CUFS_SIZE)
    grey = np.stack([Image.fromarray(photo).convert("L") for photo in photos])
    filtered = np.rint([255 * peer.express_sketch(photo / np.float32(255)) for photo in photos])
    return grey, {"artist": sketches, "express": filtered}


def compute_reference_jitter(sketches, names, d, seed, variant):
    shifts = (draw_displacements(CUFS_SIZE, d, seed=seed, name=x, variant=variant) for x in names)
    return np.stack(list(map(peer.jitter, np.float32(sketches), shifts)))


def test_jitter_protocol_is_five_groups_of_nine_with_two_seeds():
    probes = []

    class MockRecognizer(list):
        def build_index(self, faces):
            return MockRecognizer(faces)

        def compute_distances(self, faces):
            probes.extend(faces)
            return [np.zeros(1)]

    sketches = np.random.default_rng(0).integers(0, 256, (1, *CUFS_SIZE), np.uint8)
    split = express._Split(["a"], sketches, {"artist": sketches})
    runs = list(express._run_jitter_experiments(split, {"mock": MockRecognizer([None])}))
    expected = list(itertools.product((0, 1), range(2, 7), range(1, 10)))
    assert [(run["seed"], run["d"], run["variant"]) for run in runs] == expected
    for probe, (seed, d, variant) in zip(probes, expected, strict=True):
        assert abs(probe - compute_reference_jitter(sketches, "a", d, seed, variant)).max() < 0.52


def test_select_crop_finds_the_region_that_identifies(monkeypatch):
    photos, sketches = np.random.default_rng(0).integers(0, 256, (2, 12, 250, 200), np.uint8)
    sketches[:, 200:, 80:120] = photos[:, 200:, 80:120]
    crops = [Crop(0, 0, 200, 200), Crop(80, 200, 120, 250), FULL_FRAME]
    monkeypatch.setattr(express, "CROPS", crops)
    assert express.select_crop(sketches, photos) == crops[1]


def test_record_and_tables_equal_the_peer_on_cuhk_and_all_subsets(toy_data, tmp_path, monkeypatch):
    settings = {"CROPS": [PAPER.crop], "SEEDS": (1,), "D_VALUES": (2, 6), "VARIANT_COUNT": 1}
    for name, value in settings.items():
        monkeypatch.setattr(express, name, value)
    toy = open_dataset(toy_data)
    train, test = (
        [dataclasses.replace(e, subset="cuhk" if index else "ar") for index, e in enumerate(split)]
        for split in (toy.test, toy.train[:6])
    )
    text = express.run_experiments(Dataset(train, test), tmp_path, ORIGIN)
    record = json.loads((tmp_path / "express.json").read_text())
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    table = {row[0]: row[1:] for row in rows if row}
    assert (tmp_path / "express_cmc.png").exists()
    missed_count = 6 - record["recognition"]["all_test"]["artist"]["default"]["hits"]
    assert len(record["missed_by_default"]) == missed_count

    for split, examples in (("train", train[1:]), ("all_test", test), ("test", test[1:])):
        photos, sketches = load_reference_images(examples)
        for kind, name in itertools.product(sketches, RECOGNIZERS):
            ranks = peer.identity_ranks(sketches[kind], photos, RECOGNIZERS[name])
            expected = {f"rank_{k}": np.mean(ranks <= k) for k in (1, 5, 10)}
            expected |= {"people": len(examples), "hits": sum(ranks == 1)}
            assert record["recognition"][split][kind][name] == expected
    hits = sum(peer.identity_ranks(sketches["artist"], photos) == 1)
    assert table["Artists', cropped, 5 test"][:2] == ["97%", f"{hits / 5:.1%} ({hits})"]

    names, accuracies = [example.identity for example in test[1:]], []
    for run, d in zip(record["jitter"], (2, 6), strict=True):
        probes = np.rint(compute_reference_jitter(sketches["artist"], names, d, 1, 1))
        accuracies.append(np.mean(peer.identity_ranks(probes, photos) == 1))
        assert run["artist"]["cropped"] == accuracies[-1]
    assert table["Artists' jittered, cropped, mean of 2"][1] == f"{np.mean(accuracies):.1%}"

    sketches |= {
        f"{k}_jittered": compute_reference_jitter(v, names, 5, 0, 1) for k, v in sketches.items()
    }
    metrics = peer.quality_index, peer.windowed_quality_index, peer.phase_correlation_peak
    for kind, images in sketches.items():
        medians = [np.median(list(map(f, np.rint(images) / 255, photos / 255))) for f in metrics]
        assert list(record["similarity"][kind].values()) == pytest.approx(medians, abs=2e-3)
    printed = [float(table["Express jittered"][column]) for column in (1, 2, 4)]
    assert printed == pytest.approx(medians, abs=2e-3)


@pytest.mark.parametrize(("name", "documented_hits"), [("uncropped", 86), ("cropped", 92)])
def test_documented_cuhk_accuracy_equals_the_peer(real_data, name, documented_hits):
    photos, sketches = stack_examples(open_dataset(real_data / "cufs/cuhk").test, CUFS_SIZE)
    photos = np.stack([Image.fromarray(photo).convert("L") for photo in photos])
    for compute_ranks in (identity_ranks, peer.identity_ranks):
        assert sum(compute_ranks(sketches, photos, RECOGNIZERS[name]) == 1) == documented_hits


def test_dataset_without_a_test_split_is_rejected(toy_data, tmp_path):
    with pytest.raises(InputError, match="test/"):
        express.run_experiments(open_dataset(toy_data / "train"), tmp_path, ORIGIN)
