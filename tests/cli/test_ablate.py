import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

import c2f_jax
from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.experiments.ablation import DEFAULT_SWEEPS
from tests.metrics.oracles import compute_scoot, compute_ssim


@pytest.fixture
def run_ablate(c2f, toy_run, toy_data, tmp_path):
    defaults = {"workdir": toy_run, "data": toy_data, "output": tmp_path}
    return lambda **flags: c2f("ablate", **defaults | flags)


def test_scores_equal_independent_scores_of_each_variant(run_ablate, toy_run, toy_data, tmp_path):
    # The test pairs become a validation split. The new test split is unreadable, so is not read.
    data = tmp_path / "data"
    for side in ("photos", "sketches"):
        (data / "test" / side).mkdir(parents=True)
        (data / "test" / side / "0.png").write_text("not an image")
    (data / "train").symlink_to(toy_data / "train")
    (data / "val").symlink_to(toy_data / "test")
    result = run_ablate(data=data, search="photo,both", smoothness="0")
    record = json.loads((tmp_path / "ablation.json").read_text())
    assert (result.status, record["method"], record["pairs"]) == (0, "c2f", 4)

    model = c2f_jax.load(toy_run)
    photos, targets = stack_examples(open_dataset(toy_data).test)
    sketches = {
        "base": model.sketch(photos),
        "smoothness=0": model.sketch(photos, fine=dataclasses.replace(model.fine, smoothness=0.0)),
        "search=photo": model.sketch(photos, fine=dataclasses.replace(model.fine, search="photo")),
        "coarse": model.sketch(photos, method="coarse"),
        "mean-sketch": np.broadcast_to(np.mean(model.bank.sketches, 0), targets.shape),
        "grey-photo": photos @ [0.299, 0.587, 0.114] / 255,
    }
    assert list(record["variants"]) == list(sketches)
    for metric, oracle in {"ssim": compute_ssim, "scoot": compute_scoot}.items():
        scores = {
            name: np.array(list(map(oracle, np.rint(images * 255) / 255, targets / 255)))
            for name, images in sketches.items()
        }
        for name, variant in record["variants"].items():
            changes, change = scores[name] - scores["base"], variant["change_from_base"][metric]
            assert variant["means"][metric] == pytest.approx(scores[name].mean(), abs=1e-5)
            assert change["mean"] == pytest.approx(changes.mean(), abs=1e-5)
            if name != "base":
                assert change["mean"] != 0
                bootstrap = stats.bootstrap([changes], np.mean, method="percentile", rng=1)
                expected = pytest.approx(bootstrap.confidence_interval, abs=np.ptp(changes) / 8)
                assert (change["low"], change["high"]) == expected
                assert f"{change['mean']:+.4f} ±" in result.out


@pytest.mark.parametrize("flags", [{"alpha": "0.5,100,2"}, {"keep": ""}])
def test_sweeps_omit_base_values_and_use_held_out_pairs(run_ablate, tmp_path, monkeypatch, flags):
    """An empty flag removes its setting from the default sweeps."""
    monkeypatch.setitem(DEFAULT_SWEEPS, "alpha", (0.5, 100.0, 2.0))
    assert run_ablate(beta="", candidates="", search_radius="", **flags).status == 0
    record = json.loads((tmp_path / "ablation.json").read_text())
    assert record["pairs"] == 1
    assert [name for name in record["variants"] if "=" in name] == ["alpha=0.5", "alpha=2"]
    base, variant = (record["variants"][name] for name in ("base", "alpha=0.5"))
    difference = variant["means"]["ssim"] - base["means"]["ssim"]
    assert variant["change_from_base"]["ssim"]["mean"] == pytest.approx(difference, abs=1e-6) != 0


@pytest.mark.parametrize(
    ("flags", "fragments"),
    [
        ({"search": "photo,neither"}, ["search=neither", "fine.search", "sketch"]),
        ({"patch_size": "2"}, ["patch_size=2", "fine.overlap"]),
        ({"ridge": "small"}, ["--ridge", "numbers"]),
        ({"candidates": "2.5"}, ["--candidates", "integers"]),
        ({"search": "both"}, ["equals the base setting"]),
        ({"method": "mrf", "tolerance": "0.1"}, ["--tolerance", "no effect"]),
    ],
)
def test_invalid_values_are_rejected_before_any_work(run_ablate, tmp_path, flags, fragments):
    assert run_ablate(**flags).is_rejected(*fragments)
    assert not (tmp_path / "ablation.json").exists()
