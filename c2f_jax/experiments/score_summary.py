"""The text and the JSON that `c2f score` prints."""

import json
from typing import Any

from c2f_jax.experiments.comparison import make_change_rows
from c2f_jax.experiments.directories import MatchedFiles
from c2f_jax.experiments.results import Results
from c2f_jax.experiments.statistics import format_table
from c2f_jax.metrics import nlda
from c2f_jax.metrics.suite import METRICS


def format_json(results: Results, files: MatchedFiles, *, with_lpips: bool) -> str:
    """Returns JSON, with a single method's results at the top level and several under `rows`."""
    header = {
        "format": 1,
        "pairs": len(results.examples),
        "failed": files.failed,
        "references_without_sketch": files.unmatched,
        "skipped": _find_skipped_metrics(results, with_lpips),
    }
    rows = {method: _summarize_method(results, method) for method in results.scores}
    if len(rows) == 1:
        return json.dumps(header | rows[results.base_method], indent=2)
    for method, changes in results.changes.items():
        rows[method]["change_from_first"] = {name: x._asdict() for name, x in changes.items()}
    return json.dumps(header | {"rows": rows}, indent=2)


def format_text(results: Results, files: MatchedFiles, *, with_lpips: bool) -> str:
    """Returns the table of means, the paired changes of several methods, and the file counts."""
    lines, base = [results.format_tables(), ""], results.base_method
    if len(results.scores) > 1:
        lines += [format_table(make_change_rows(results.changes, base, f"change from {base}")), ""]
        lines.append("Changes are paired. ± is half of the 95% interval.")
    lines += [f"Lower is better for {m.label}." for m in results.metrics if not m.higher_is_better]
    skipped = _find_skipped_metrics(results, with_lpips)
    lines += [f"No {name.upper()}: it {reason}." for name, reason in skipped.items()]
    lines.append(f"Pairs scored: {len(results.examples)}")
    lines.append(f"References that a directory lacks: {len(files.unmatched)}")
    if files.failed:
        lines.append(f"Sketches that failed, and are in no mean: {len(files.failed)}")
    return "\n".join(lines)


def _find_skipped_metrics(results: Results, with_lpips: bool) -> dict[str, str]:
    skipped = {
        m.name: f"needs from {m.min_side}x{m.min_side} to {m.max_pixels:,} pixels"
        for m in METRICS
        if not m.supports_size(results.size) and (with_lpips or not m.needs_weights)
    }
    return skipped | ({} if results.nlda_curves else {"nlda": f"needs {nlda.MIN_PEOPLE} pairs"})


def _summarize_method(results: Results, method: str) -> dict[str, Any]:
    recognition = None
    if results.nlda_curves:
        rate, dimensions = nlda.best_rate(curves := results.nlda_curves[method])
        person_count = results.person_counts["nlda"]
        recognition = {
            "rate": rate,
            "dimensions": dimensions,
            "gallery": person_count - nlda.get_training_size(person_count),
            "curve": curves.mean(0).tolist(),
        }
    return {
        "means": {name: x.mean for name, x in results.summary[method].items() if name != "nlda"},
        "nlda": recognition,
        "images": {
            example.name: {name: values[index] for name, values in results.scores[method].items()}
            for index, example in enumerate(results.examples)
        },
    }
