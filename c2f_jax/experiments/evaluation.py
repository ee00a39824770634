"""Running a model's methods on pairs, and scoring the sketches."""

import collections
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from c2f_jax.data.dataset import Example, stack_examples
from c2f_jax.data.images import convert_mode
from c2f_jax.experiments import scoring
from c2f_jax.experiments.scoring import GREY_PHOTO, MEAN_SKETCH, ResultDirectory
from c2f_jax.fine.settings import FineSettings
from c2f_jax.image.conversion import as_bytes, as_float, as_grey
from c2f_jax.inference.model import Model
from c2f_jax.inference.regions import check_render_options
from c2f_jax.metrics.lpips import LpipsWeights
from c2f_jax.metrics.suite import QUALITY, ScoreTable, score_methods, select_metrics

SketchFunction = Callable[[np.ndarray], Any]  # from photos [B, H, W, 3] to sketches [B, H, W, *C]


def get_example_style(model: Model, example: Example) -> str | None:
    """Returns the `style` argument for `example`. It is None if `model` has no named styles."""
    return (example.style or None) if model.styles else None


def bind_methods(
    model: Model, settings: Mapping[str, FineSettings | None], style: str | None = None
) -> dict[str, SketchFunction]:
    """Returns `model.sketch` bound to each method in `settings`. None means its defaults."""
    return {
        method: functools.partial(model.sketch, method=method, style=style, fine=fine)
        for method, fine in settings.items()
    }


def make_trivial_baselines(model: Model, style: str | None = None) -> dict[str, SketchFunction]:
    """Returns the baselines that any method should beat: the bank's mean, and the grey photo."""
    methods: dict[str, SketchFunction] = {}
    if model.bank is not None and (bank := model.get_style_bank(style)) is not None:
        mean = np.asarray(bank.sketches).mean(0)
        methods[MEAN_SKETCH] = lambda photos: np.broadcast_to(mean, (len(photos), *mean.shape))
    return methods | {GREY_PHOTO: as_grey}


def evaluate_model(
    model: Model,
    settings: Mapping[str, FineSettings | None],
    examples: Sequence[Example],
    lpips: LpipsWeights | None,
    directory: ResultDirectory,
    with_baselines: bool = True,
) -> ScoreTable:
    """Calls `run_methods` for each style in `examples`, and for each size of the `whole` ones.

    Raises `InputError` before any work if a result would overwrite a file of another origin.
    """
    directory.check_writable([*settings, *make_trivial_baselines(model)], examples)
    groups = collections.defaultdict(list)
    for index, example in enumerate(examples):
        groups[get_example_style(model, example), example.whole and example.size].append(index)
    tables = []
    for (style, size), indices in groups.items():
        methods = bind_methods(model, settings, style)
        baselines = make_trivial_baselines(model, style) if with_baselines else {}
        if size:
            for method in settings:
                check_render_options("photo", 1, method)
            # The bank has no exemplars of this size, so each allowed method is the generator alone.
            methods = dict.fromkeys(settings, functools.partial(model.draft, style=style))
            baselines.pop(MEAN_SKETCH, None)
        group = [examples[index] for index in indices]
        tables.append(run_methods(methods | baselines, group, size or model.size, lpips, directory))
    order = np.argsort(np.concatenate(list(groups.values())))
    table = scoring.concatenate_tables(tables)
    return {method: {name: x[order] for name, x in row.items()} for method, row in table.items()}


def run_methods(
    methods: Mapping[str, SketchFunction],
    examples: Sequence[Example],
    size: tuple[int, int],
    lpips: LpipsWeights | None,
    directory: ResultDirectory | None = None,
) -> ScoreTable:
    """Scores each method's sketches after rounding to uint8, and saves them in `directory`."""
    tables, metrics = [], [metric for metric in select_metrics(size, lpips) if metric in QUALITY]
    for chunk in scoring.iterate_chunks(examples, size):
        photos, targets = stack_examples(chunk, size)
        outputs = {name: as_bytes(function(as_float(photos))) for name, function in methods.items()}
        if directory is not None:
            for name, (index, example) in itertools.product(outputs, enumerate(chunk)):
                path = directory.get_sketch_path(name, example)
                directory.origin.write_image(path, outputs[name][index])
        mode = "L" if targets.ndim == 3 else "RGB"  # A baseline may be grey for colour targets.
        for name, images in outputs.items():
            outputs[name] = np.stack([convert_mode(image, mode) for image in images])
        tables.append(score_methods(outputs, targets, lpips, metrics=metrics))
    return scoring.concatenate_tables(tables)
