import json
import shutil

import numpy as np

from c2f_jax.baselines.patch_methods import PATCH_METHODS
from c2f_jax.data.dataset import Dataset, Example
from c2f_jax.experiments.coarse_to_fine import TABLE_1, check_claims, split_into_parts

SPLITS = {"cuhk": (88, 100), "ar": (80, 43), "xm2vts": (100, 195)}


def test_the_protocol_tests_each_identity_once_and_never_trains_on_it():
    dataset = Dataset([], [])
    for subset, (train, test) in SPLITS.items():
        examples = [Example(f"{subset}/{n + 1}", subset, None) for n in range(train + test)]
        dataset.train.extend(examples[:train])
        dataset.test.extend(examples[train:])
    parts = split_into_parts(dataset, "paper")
    sizes = [(len(part.dataset.train), len(part.dataset.test)) for part in parts]
    assert sizes == [*[(100, 23)] * 5, (100, 8), (88, 100), (100, 195)]
    tested = [example for part in parts for example in part.dataset.test]
    assert len(set(tested)) == len(tested) == 123 + 100 + 195
    assert not any(set(part.dataset.train) & set(part.dataset.test) for part in parts)
    assert [example.name for example in parts[0].dataset.test[:2]] == ["ar/1", "ar/2"]
    assert [part.dataset for part in split_into_parts(dataset, "common")] == [dataset]


def test_ar_splits_with_the_same_file_names_get_distinct_example_names():
    splits = ([Example(f"ar/{n + 1}", "ar", None) for n in range(count)] for count in (80, 43))
    parts = split_into_parts(Dataset(*splits), "paper")
    assert len({example.name for part in parts for example in part.dataset.test}) == 123


def test_verdicts_follow_the_intervals():
    noise = np.tile([-0.01, 0.01], 50)
    margins = {"mrf": 0.1, "mwf": 0.005, "bayesian": 0, "fcn": -0.1, "coarse": 0.06}
    scores = {name: {"ssim": 0.5 - margin + noise} for name, margin in margins.items()}
    rows = check_claims(scores | {"c2f": {"ssim": np.full(100, 0.5)}})
    verdicts = [row[-1] for row in rows[1:]]
    assert verdicts == ["holds", "holds, by less", "no clear difference", "reversed", "holds"]


def test_reproduce_scores_every_method_and_skips_finished_parts(c2f, toy_data, tmp_path):
    shutil.copytree(toy_data, tmp_path / "cufs" / "cuhk")
    flags = {"paper": "c2f", "config": "smoke", "data": tmp_path / "cufs"}
    flags["workdir"] = tmp_path / "run"
    assert c2f("reproduce", **flags, parts="ar-9").is_rejected("cuhk")
    assert c2f("reproduce", **flags, parts="cuhk").status == 0
    shutil.rmtree(tmp_path / "run/cuhk/c2f")
    status, out, err = c2f("reproduce", **flags)
    assert status == 0
    assert "cuhk is done already" in err
    assert not (tmp_path / "run/cuhk/c2f").exists()
    assert "0.4718" in out
    methods = json.loads((tmp_path / "run/metrics.json").read_text())["methods"]
    assert set(methods) == {*TABLE_1, "lle", "mean-sketch", "grey-photo"}
    assert len({means["ssim"] for means in methods.values()}) == len(methods)
    assert all(methods[name]["ssim"] > methods["grey-photo"]["ssim"] for name in PATCH_METHODS)
