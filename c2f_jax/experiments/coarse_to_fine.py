"""The experiment of Zhang et al. 2018: Table 1, on every method."""

import dataclasses
import hashlib
import itertools
import json
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from c2f_jax.baselines.patch_methods import PATCH_METHODS
from c2f_jax.data.dataset import Dataset, Example, get_common_size
from c2f_jax.errors import format_names, require
from c2f_jax.experiments.comparison import METRIC_LABELS
from c2f_jax.experiments.evaluation import bind_methods, make_trivial_baselines, run_methods
from c2f_jax.experiments.held_out import align_examples
from c2f_jax.experiments.report import write_report
from c2f_jax.experiments.results import Results
from c2f_jax.experiments.scoring import ResultDirectory, concatenate_tables
from c2f_jax.experiments.statistics import estimate_mean, format_table
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.io.files import normalize_filename
from c2f_jax.metrics.lpips import LpipsWeights
from c2f_jax.metrics.suite import ScoreTable
from c2f_jax.training.config import TrainConfig
from c2f_jax.training.lease import acquire_lease
from c2f_jax.training.run import run_training

TABLE_1 = {
    "mrf": {"ssim": 0.4282, "vif": 0.0693},
    "mwf": {"ssim": 0.4605, "vif": 0.0786},
    "bayesian": {"ssim": 0.4622, "vif": 0.0790},
    "fcn": {"ssim": 0.4254, "vif": 0.0707},
    "coarse": {"ssim": 0.4118, "vif": 0.0736},
    "c2f": {"ssim": 0.4718, "vif": 0.0837},
}
_AR_TEST_FRACTION = 23 / 123


class Part(NamedTuple):
    """A train/test split for which one model is trained."""

    name: str
    dataset: Dataset


def split_into_parts(dataset: Dataset, split: str, default_name: str = "all") -> list[Part]:
    """Returns the parts of the paper's protocol, or all of `dataset` if `split` is "common".

    `default_name` is the part's name for a dataset that has no subsets.
    """
    if split == "common":
        return [Part("common", dataset)]
    parts = []
    for subset in sorted({example.subset for example in dataset.train + dataset.test}):
        train, test, validation = (
            [e for e in examples if e.subset == subset]
            for examples in (dataset.train, dataset.test, dataset.validation)
        )
        name = subset or default_name
        if name.lower() == "ar":
            folds = enumerate(make_rotating_folds(_merge_splits(train, test)), 1)
            parts += [Part(f"{name}-{index}", fold) for index, fold in folds]
        else:
            parts.append(Part(name, Dataset(train, test, validation)))
    return parts


def _merge_splits(train: list[Example], test: list[Example]) -> list[Example]:
    """Concatenates the splits. Names are output file names, so a collision adds suffixes."""
    if {normalize_filename(e.name) for e in train} & {normalize_filename(e.name) for e in test}:
        train, test = (
            [dataclasses.replace(e, name=f"{e.name}-{split}") for e in examples]
            for split, examples in (("train", train), ("test", test))
        )
    return train + test


def make_rotating_folds(examples: Sequence[Example]) -> list[Dataset]:
    """Returns AR's folds of 100 training and 23 test pairs, which test each pair once.

    The last fold also holds out 23 pairs, but tests only those that no earlier fold has tested.
    """
    ordered = sorted(examples, key=lambda example: (len(example.name), example.name))
    fold_size = max(round(len(ordered) * _AR_TEST_FRACTION), 1)
    return [
        Dataset(
            ordered[: min(start, len(ordered) - fold_size)] + ordered[start + fold_size :],
            ordered[start : start + fold_size],
        )
        for start in range(0, len(ordered), fold_size)
    ]


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Trains and scores each part, and skips those whose stored scores are current.

    Attributes:
        config: For the coarse and fine stages. The patch methods use the resulting bank.
        fcn_config: For the FCN method. It takes the data settings of `config`, and no more steps.
        lpips: If given, LPIPS is scored too.
        directory: Receives a subdirectory for each part, the sketches and the report.
    """

    config: TrainConfig
    fcn_config: TrainConfig
    lpips: LpipsWeights | None
    directory: ResultDirectory

    def run(self, parts: Sequence[Part], selected_names: Sequence[str] = ()) -> str:
        """Returns the tables. With `selected_names`, runs only those parts and writes no report."""
        names = [part.name for part in parts]
        require(set(selected_names) <= set(names), f"--parts must be among {format_names(names)}.")
        incomplete = format_names(p.name for p in parts if not (p.dataset.train and p.dataset.test))
        require(bool(parts) and not incomplete, f"{incomplete} needs both train/ and test/ pairs.")
        parts = [part for part in parts if part.name in (selected_names or names)]
        data, template = self.config.data, AlignmentTemplate.make_standard()
        test_sets = [part.dataset.test for part in parts]
        test_sets = test_sets if data.aligned else [align_examples(x, template) for x in test_sets]
        examples = list(itertools.chain(*test_sets))
        self.directory.check_writable(TABLE_1.keys() | PATCH_METHODS, examples)
        table = concatenate_tables(list(map(self._score_part, parts, test_sets)))
        if selected_names:
            return f"Finished {format_names(selected_names)}. Run without --parts for the report."
        size = (data.height, data.width) if data.height else get_common_size(examples)
        results = Results("test", examples, size, table, self.directory)
        tables = {"The paper's Table 1": compare_means(results), "Its claims": check_claims(table)}
        write_report(results, tables, paper=TABLE_1)
        return "\n\n".join([results.format_tables(), *map(format_table, tables.values())])

    @property
    def _limited_fcn_config(self) -> TrainConfig:
        steps = min(self.fcn_config.train.steps, self.config.train.steps)
        train = dataclasses.replace(self.fcn_config.train, steps=steps)
        return dataclasses.replace(self.fcn_config, train=train)

    def _score_part(self, part: Part, examples: Sequence[Example]) -> ScoreTable:
        workdir = self.directory.path / part.name
        path = workdir / "scores.json"
        with acquire_lease(workdir):
            is_writable = self.directory.origin.is_writable(path)
            require(is_writable, f"{path} is damaged or from other data; delete it to score again.")
            record = json.loads(path.read_text()) if path.exists() else {}
            scores = record.get("scores", {})
            if scores and record["key"] == self._compute_cache_key(part, scores):
                print(f"{part.name} is done already.", file=sys.stderr)
                return {m: {k: np.array(v) for k, v in row.items()} for m, row in scores.items()}
            print(f"{part.name}: training, then sketching.", file=sys.stderr)
            model = run_training(self.config, part.dataset, workdir / "c2f")
            fcn_config = dataclasses.replace(self._limited_fcn_config, data=self.config.data)
            fcn = run_training(fcn_config, part.dataset, workdir / "fcn")
            methods = (
                bind_methods(model, dict.fromkeys(PATCH_METHODS))
                | bind_methods(fcn, {"fcn": None})
                | bind_methods(model, {"coarse": None, "c2f": None})
                | make_trivial_baselines(model)
            )
            table = run_methods(methods, examples, model.size, self.lpips, self.directory)
            record = {"format": 1, "key": self._compute_cache_key(part, table), "scores": table}
            self.directory.origin.write_text(path, json.dumps(record, default=np.ndarray.tolist))
            return table

    def _compute_cache_key(self, part: Part, methods: Iterable[str]) -> str:
        """Returns a digest of all that the part's scores depend on, including its sketch files."""
        splits = (part.dataset.train, part.dataset.test)
        pairs = [[(example.name, example.summary) for example in split] for split in splits]
        settings = [config.as_json() for config in (self.config, self._limited_fcn_config)]
        digest = hashlib.sha256(json.dumps([pairs, settings, self.lpips is None]).encode())
        for method, example in itertools.product(methods, part.dataset.test):
            path = self.directory.get_sketch_path(method, example)
            digest.update(path.read_bytes() if path.exists() else b"")
        return digest.hexdigest()


def compare_means(results: Results) -> list[list[str]]:
    """Returns a table of the measured SSIM and VIF beside the values of Table 1."""
    names = [name for name in ("ssim", "vif") if name in results.labels]
    rows = [["method", *(f"{METRIC_LABELS[n]}, {x}" for n in names for x in ("measured", "paper"))]]
    for method, means in results.summary.items():
        paper = {name: f"{value:.4f}" for name, value in TABLE_1.get(method, {}).items()}
        rows.append([method, *(x for n in names for x in (f"{means[n]:.4f}", paper.get(n, "")))])
    return rows


def check_claims(table: ScoreTable) -> list[list[str]]:
    """Returns a table of the measured and published margins of c2f over each other method."""
    rows = [["c2f over", "metric", "measured", "paper", "verdict"]]
    for name in (name for name in ("ssim", "vif") if name in table["c2f"]):
        for method in (method for method in TABLE_1 if method != "c2f"):
            margin = estimate_mean(table["c2f"][name] - table[method][name])
            paper = TABLE_1["c2f"][name] - TABLE_1[method][name]
            if margin.low > 0:
                verdict = "holds" if margin.high >= paper else "holds, by less"
            else:
                verdict = "reversed" if margin.high < 0 else "no clear difference"
            rows.append([method, METRIC_LABELS[name], f"{margin:+.4f}", f"{paper:+.4f}", verdict])
    return rows
