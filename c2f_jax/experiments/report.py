"""One self-contained HTML page about an evaluation, with the paper's Fig. 3, 4 and 5."""

import base64
import functools
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from c2f_jax.data.dataset import Example
from c2f_jax.experiments.comparison import make_change_rows
from c2f_jax.experiments.results import Results
from c2f_jax.experiments.scoring import TRIVIAL_BASELINES

_SAMPLE_COUNT = 6
_WORST_COUNT = 4
_MAX_DETAIL_METHODS = 4
_MAX_PANEL_SIDE = 800
# Top, bottom, left and right, as fractions of an aligned face.
_DETAIL_BOXES = {"eyes": (0.4, 0.58, 0.24, 0.76), "mouth": (0.6, 0.84, 0.33, 0.67)}


def write_report(
    results: Results, extra_tables: Mapping[str, list[list[str]]] | None = None, **extra_keys: Any
) -> Path:
    """Writes metrics.json with `extra_keys`, scores.csv, and report.html, whose path it returns."""
    results.write_files(**extra_keys)
    examples, methods, base = results.examples, list(results.scores), results.base_method
    # Evenly spaced, so that the samples are not cherry-picked.
    indices = np.unique(np.linspace(0, len(examples) - 1, _SAMPLE_COUNT).astype(int))
    samples = [examples[index] for index in indices]
    detailed = [method for method in methods if method not in TRIVIAL_BASELINES]
    if len(detailed) > _MAX_DETAIL_METHODS:
        detailed = [m for m in ("coarse", "c2f") if m in detailed] or detailed[:_MAX_DETAIL_METHODS]
    metric = results.metrics[0]
    values = results.scores[results.primary_method][metric.name]
    means = [[m, *(f"{x:.4f}" for x in row.values())] for m, row in results.summary.items()]
    tables = {"Means, with 95% intervals": [["method", *results.labels.values()], *means]}
    if len(methods) > 1:
        heading = f"Paired changes from {base}, with half of their 95% intervals"
        tables[heading] = make_change_rows(results.changes, base, "method")
    if group_rows := results.make_group_rows():
        tables["By group"] = group_rows

    encode_panels = functools.partial(_encode_panels, results)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("report.html.jinja").render(
        results=results,
        tables=tables | dict(extra_tables or {}),
        baselines=[method for method in methods if method in TRIVIAL_BASELINES],
        side_by_side=[(example.name, encode_panels(example, methods)) for example in samples],
        details=[
            (f"{example.name}: {region}", encode_panels(example, detailed, box))
            for example in samples[::2]
            if not example.whole
            for region, box in _DETAIL_BOXES.items()
        ],
        curves=_plot_curves(results),
        worst_heading=f"The worst of {results.primary_method} by {metric.label}",
        worst=[
            (f"{examples[i].name}: {values[i]:.3f}", encode_panels(examples[i], detailed))
            for i in np.argsort(values if metric.higher_is_better else -values)[:_WORST_COUNT]
        ],
    )
    results.directory.origin.write_text(path := results.directory.path / "report.html", page)
    return path


def _encode_panels(
    results: Results, example: Example, methods: Sequence[str], box: Sequence[float] = (0, 1, 0, 1)
) -> dict[str, str]:
    """Returns the input, each method's output and the target, cropped to `box`, as data URIs."""
    photo, target = example.images(None if example.whole else results.size)
    input_label, target_label = ("sketch", "photo") if example.reverse else ("photo", "artist")
    images = {input_label: photo} if results.has_photos else {}
    images |= {m: results.directory.read_sketch(m, example, colour=example.colour) for m in methods}
    images[target_label] = target
    top, bottom, left, right = map(int, np.repeat(photo.shape[:2], 2) * np.array(box))
    panels = {}
    for name, image in images.items():
        panel = Image.fromarray(image[top : bottom + 1, left : right + 1])
        panel.thumbnail((_MAX_PANEL_SIDE, _MAX_PANEL_SIDE))
        panel.save(file := io.BytesIO(), "PNG")
        panels[name] = _encode_data_uri(file, "png")
    return panels


# Method names come from directory names, so the browser renders them, as plain text.
@matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False})
def _plot_curves(results: Results) -> str:
    """Returns Fig. 5 as a data URI: each metric's empirical distribution, and the NLDA curves."""
    count = len(results.metrics) + bool(results.nlda_curves)
    figure = Figure(figsize=(12, 3.1 * -(-count // 3) + 0.5), layout="constrained")
    plots = [figure.add_subplot(-(-count // 3), 3, index + 1) for index in range(count)]
    for plot, metric in zip(plots, results.metrics, strict=False):
        for scores in results.scores.values():
            plot.ecdf(scores[metric.name], complementary=metric.higher_is_better)
        plot.set(xlabel=metric.label, ylabel="fraction at least this good")
    for curves in results.nlda_curves.values():
        curve = curves.mean(0)
        plots[-1].plot(np.arange(1, len(curve) + 1), curve)
        plots[-1].set(xlabel="NLDA dimensions", ylabel="recognised at rank 1")
    names = ["".join(c if c.isprintable() else "?" for c in name) for name in results.scores]
    # Matplotlib omits a label that starts with an underscore.
    figure.legend(plots[0].lines, [f" {n}" for n in names], loc="outside upper center", ncols=9)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return _encode_data_uri(file, "svg+xml")


def _encode_data_uri(file: io.BytesIO, image_type: str) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(file.getvalue()).decode()}"
