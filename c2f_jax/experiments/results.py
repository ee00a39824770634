"""An evaluation's scores, their summary, and its JSON and CSV files."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8

from c2f_jax.data.dataset import Example, stack_examples
from c2f_jax.data.images import convert_mode
from c2f_jax.experiments.comparison import METRIC_LABELS, EstimateTable, compute_changes
from c2f_jax.experiments.scoring import ResultDirectory
from c2f_jax.experiments.statistics import Estimate, estimate_mean, format_table
from c2f_jax.io.tables import write_csv
from c2f_jax.metrics import nlda
from c2f_jax.metrics.suite import METRICS, Metric, ScoreTable
from c2f_jax.recognition import identity_ranks
from c2f_jax.recognition.metric import load_bundled_metric

FORMAT = 2
_MAX_RECOGNITION_PIXELS = 2**28  # NLDA and rank-1 recognition hold all their images in memory.


@dataclasses.dataclass(frozen=True)
class Results:
    """Each method's scores on the same examples.

    Attributes:
        split: The name of the examples' split, such as "test".
        examples: The scored pairs.
        size: The height and width that they were scored at.
        scores: Each method's values of each metric, in the order of `examples`.
        directory: The source of the methods' sketches, and the destination of the files.
        has_photos: False if the examples' photos are placeholders, which are not shown or searched.
    """

    split: str
    examples: Sequence[Example]
    size: tuple[int, int]
    scores: ScoreTable
    directory: ResultDirectory
    has_photos: bool = True

    @property
    def base_method(self) -> str:
        """The first method, which the others are compared with."""
        return next(iter(self.scores))

    @property
    def primary_method(self) -> str:
        """The method whose group means and worst cases are reported."""
        return next((m for m in ("c2f", "coarse") if m in self.scores), self.base_method)

    @property
    def metrics(self) -> list[Metric]:
        """The metrics that were computed."""
        return [metric for metric in METRICS if metric.name in self.scores[self.base_method]]

    @functools.cached_property
    def changes(self) -> EstimateTable:
        """Each method's paired change from `base_method`."""
        return compute_changes(self.scores, self.base_method)

    @functools.cached_property
    def nlda_curves(self) -> dict[str, Float[np.ndarray, "splits dimensions"]]:
        """Each method's NLDA curves. Empty for fewer than `nlda.MIN_PEOPLE` aligned examples."""
        examples = self._select_for_recognition(self.examples)
        if len(examples) < nlda.MIN_PEOPLE:
            return {}
        targets = np.stack([convert_mode(x, "L") for x in stack_examples(examples, self.size)[1]])
        return {m: nlda.nlda(targets, self._read_sketches(m, examples)) for m in self.scores}

    @functools.cached_property
    def rank_1_matches(self) -> dict[str, Bool[np.ndarray, " people"]]:
        """For each method, whether each sketch ranks its own photo first among all the photos.

        The recogniser's training identities are excluded. Empty if fewer than 2 examples remain.
        """
        examples = self._select_for_recognition(
            [e for e in self.examples if self.has_photos and not load_bundled_metric().has_seen(e)]
        )
        if len(examples) < 2:
            return {}
        photos = stack_examples(examples, self.size)[0]
        sketches = ((method, self._read_sketches(method, examples)) for method in self.scores)
        return {method: identity_ranks(images, photos) == 1 for method, images in sketches}

    @functools.cached_property
    def summary(self) -> EstimateTable:
        """Each method's means. NLDA's is over its splits, at its best number of dimensions."""
        values = {method: dict(scores) for method, scores in self.scores.items()}
        for method, curves in self.nlda_curves.items():
            values[method]["nlda"] = curves[:, nlda.best_rate(curves)[1] - 1]
        for method, matches in self.rank_1_matches.items():
            values[method]["rank_1"] = matches
        return _map_cells(estimate_mean, values)

    @property
    def person_counts(self) -> dict[str, int]:
        """The number of examples that each recognition measure used."""
        counts = {
            "nlda": len(self._select_for_recognition(self.examples)) if self.nlda_curves else 0,
            "rank_1": len(self.rank_1_matches.get(self.base_method, ())),
        }
        return {name: count for name, count in counts.items() if count}

    @property
    def labels(self) -> dict[str, str]:
        """The column heading of each measure in `summary`."""
        labels = METRIC_LABELS | {"nlda": "NLDA", "rank_1": "Rank 1"}
        for name, count in self.person_counts.items():
            labels[name] += f" of {count}" if count < len(self.examples) else ""
        return {name: labels[name] for name in self.summary[self.base_method]}

    @functools.cached_property
    def group_masks(self) -> dict[str, dict[str, Bool[np.ndarray, " people"]]]:
        """A mask over `examples` for each subset, style and attribute."""
        labels_by_kind: dict[str, list[tuple[str, ...]]] = {
            "subsets": [(example.subset,) for example in self.examples],
            "styles": [(example.style,) for example in self.examples],
            "attributes": [example.attributes for example in self.examples],
        }
        return {
            kind: {
                label: np.array([label in labels for labels in all_labels])
                for label in sorted(set().union(*all_labels) - {""})
            }
            for kind, all_labels in labels_by_kind.items()
        }

    def make_group_rows(self) -> list[list[str]]:
        """Returns a table of the means of `primary_method` in each proper subgroup, or []."""
        columns = {m.label: self.scores[self.primary_method][m.name] for m in self.metrics}
        rows = [
            [label, str(mask.sum()), *(f"{x[mask].mean():.4f}" for x in columns.values())]
            for masks in self.group_masks.values()
            for label, mask in masks.items()
            if not mask.all()
        ]
        return rows and [[self.primary_method, "pairs", *columns], *rows]

    def format_tables(self) -> str:
        """Returns the table of means and any group table, as Markdown."""
        rows = [[f"{len(self.examples)} {self.split} pairs", *self.labels.values()]]
        rows += [[m, *(f"{x.mean:.4f}" for x in row.values())] for m, row in self.summary.items()]
        return "\n\n".join(format_table(table) for table in (rows, self.make_group_rows()) if table)

    def write_files(self, **extra: Any) -> None:
        """Writes scores.csv, and metrics.json with the `extra` keys."""
        record = {
            "format": FORMAT,
            "split": self.split,
            "pairs": len(self.examples),
            "people": self.person_counts,
            "methods": _map_cells(lambda value: value.mean, self.summary),
            "intervals": _map_cells(lambda value: [value.low, value.high], self.summary),
            "change_from_first": _map_cells(Estimate._asdict, self.changes),
            "nlda_by_dimensions": {m: x.mean(0).tolist() for m, x in self.nlda_curves.items()},
        }
        for kind, masks in self.group_masks.items():
            record[kind] = {
                label: _map_cells(functools.partial(np.mean, where=mask), self.scores)
                for label, mask in masks.items()
            }
        path, origin = self.directory.path, self.directory.origin
        origin.write_text(path / "metrics.json", json.dumps(record | extra, indent=2) + "\n")
        names = [metric.name for metric in self.metrics]
        rows = (
            [example.name, method, *(round(float(scores[name][index]), 6) for name in names)]
            for index, example in enumerate(self.examples)
            for method, scores in self.scores.items()
        )
        with origin.write_file(path / "scores.csv") as temporary:
            write_csv(temporary, ["name", "method", *names], rows)

    def _select_for_recognition(self, examples: Sequence[Example]) -> list[Example]:
        max_count = min(nlda.MAX_PEOPLE, _MAX_RECOGNITION_PIXELS // (self.size[0] * self.size[1]))
        return [example for example in examples if not example.whole][:max_count]

    def _read_sketches(self, method: str, examples: list[Example]) -> UInt8[np.ndarray, "B H W"]:
        return np.stack([self.directory.read_sketch(method, example) for example in examples])


def _map_cells(function: Callable[[Any], Any], table: dict[str, dict]) -> dict[str, dict]:
    return {method: {name: function(x) for name, x in row.items()} for method, row in table.items()}
