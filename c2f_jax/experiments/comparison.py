"""Paired comparisons between each method of a score table and a base method."""

from c2f_jax.experiments.statistics import Estimate, estimate_mean, format_table
from c2f_jax.metrics.suite import METRICS, ScoreTable

EstimateTable = dict[str, dict[str, Estimate]]  # by method, then by metric

METRIC_LABELS = {metric.name: metric.label for metric in METRICS}


def compute_changes(table: ScoreTable, base: str) -> EstimateTable:
    """Returns the mean of each method's scores minus those of `base`, with its interval."""
    return {
        method: {name: estimate_mean(values - table[base][name]) for name, values in row.items()}
        for method, row in table.items()
    }


def make_change_rows(estimates: EstimateTable, base: str, title: str) -> list[list[str]]:
    """Returns a header row, and each method but `base` as mean ± half of the 95% interval."""
    return [[title, *(METRIC_LABELS[metric] for metric in estimates[base])]] + [
        [method, *(f"{x.mean:+.4f} ±{(x.high - x.low) / 2:.4f}" for x in row.values())]
        for method, row in estimates.items()
        if method != base
    ]


def format_changes(table: ScoreTable, base: str) -> str:
    """Returns a table of the validation means of `base`, and the other methods' changes."""
    pair_count = len(next(iter(table[base].values())))
    header, *rows = make_change_rows(
        compute_changes(table, base), base, f"{pair_count} validation pairs"
    )
    return format_table([header, [base, *(f"{x.mean():.4f}" for x in table[base].values())], *rows])
