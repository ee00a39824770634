"""The express paper's experiments, tabulated beside its published figures."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import tqdm
from jaxtyping import UInt8

from c2f_jax.data.dataset import Dataset, Example, stack_examples
from c2f_jax.data.outputs import Origin
from c2f_jax.errors import format_names, require
from c2f_jax.experiments.held_out import align_examples
from c2f_jax.experiments.identification_report import plot_cmc
from c2f_jax.experiments.statistics import format_table
from c2f_jax.express.canvas import jitter_bytes, sketch_bytes
from c2f_jax.express.jitter import compute_default_d, draw_displacements
from c2f_jax.express.recognizer import FULL_FRAME, Crop, FaReS
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.conversion import as_float
from c2f_jax.image.geometry import CUFS_SIZE
from c2f_jax.metrics.phase_correlation import phase_correlation_peak
from c2f_jax.metrics.quality_index import quality_index, windowed_quality_index
from c2f_jax.recognition import enrol, identity_ranks
from c2f_jax.recognition.metric import load_bundled_metric
from c2f_jax.recognition.preprocessing import preprocess_face
from c2f_jax.recognition.protocol import Recognizer
from c2f_jax.recognition.ranking import compute_accuracy

# The paper's 90 experiments are 5 groups of 9, run twice. It does not state the groups' d.
SEEDS, D_VALUES, VARIANT_COUNT = (0, 1), (2, 3, 4, 5, 6), 9
CROPS = [
    Crop(side, top, FULL_FRAME.right - side, bottom)
    for side, top, bottom in itertools.product(range(0, 51, 10), range(0, 101, 20), (210, 230, 250))
]
_KIND_LABELS = {"artist": "Artists'", "express": "Express"}
_SPLIT_LABELS = {"test": "test", "train": "training", "all_test": "test people of all subsets"}
_METRICS = {
    "q": quality_index,
    "windowed_q": windowed_quality_index,
    "peak": phase_correlation_peak,
}

_Images = UInt8[np.ndarray, "N H W"]
_Recognizers = dict[str, Recognizer]


class _Split(NamedTuple):
    names: list[str]  # `c2f express` seeds the displacements with the same names.
    photos: _Images
    sketches: dict[str, _Images]  # by kind


def run_experiments(dataset: Dataset, workdir: Path, origin: Origin) -> str:
    """Writes express.json and express_cmc.png to `workdir`, and returns the tables as text.

    The paper's experiments use CUHK. If `dataset` has other subsets, all its test pairs are also
    searched as one gallery.
    """
    record_path, plot_path = workdir / "express.json", workdir / "express_cmc.png"
    origin.check_writable([record_path, plot_path])
    train, test = (_load_split(_select_cuhk(split)) for split in (dataset.train, dataset.test))
    crop, metric = select_crop(train.sketches["artist"], train.photos), load_bundled_metric()
    fares: _Recognizers = {"uncropped": FaReS(FULL_FRAME), "cropped": FaReS(crop)}
    recognizers = fares | {"default": metric}
    # The bundled metric was trained on the training split, so it is not scored there.
    ranks = {"test": _compute_ranks(test, recognizers), "train": _compute_ranks(train, fares)}
    if len(dataset.test) > len(test.names):
        ranks["all_test"] = _compute_ranks(_load_split(dataset.test), recognizers)
    default_ranks = ranks.get("all_test", ranks["test"])["artist"]["default"]
    record = {
        "format": 1,
        "crop": crop._asdict(),
        "test_people_seen_by_default": [e.name for e in dataset.test if metric.has_seen(e)],
        "recognition": jax.tree.map(_summarize_ranks, ranks),
        "missed_by_default": [dataset.test[i].name for i in np.flatnonzero(default_ranks > 1)],
        "jitter": list(_run_jitter_experiments(test, recognizers)),
        "similarity": _measure_similarity(test),
    }
    origin.write_text(record_path, json.dumps(record, indent=2))
    with origin.write_file(plot_path) as temporary:
        plot_cmc(temporary, ranks["test"]["artist"], len(test.names))
    return _format_tables(record)


def select_crop(sketches: _Images, photos: _Images) -> Crop:
    """Returns the one of `CROPS` with FaReS's best rank-1 accuracy, and then its best mean rank."""

    def compute_cost(crop: Crop) -> tuple[int, int]:
        # Masking equals cropping, and avoids compiling a program for each crop.
        mask = np.zeros(CUFS_SIZE, np.uint8)
        mask[crop.slices] = 1
        ranks = identity_ranks(sketches * mask, photos * mask, FaReS(FULL_FRAME))
        return int((ranks > 1).sum()), int(ranks.sum())

    return min(tqdm.tqdm(CROPS, unit="crop", disable=None), key=compute_cost)


def _select_cuhk(examples: Sequence[Example]) -> list[Example]:
    require(bool(examples), "the experiments need train/ and test/ directories; check --data.")
    subsets = sorted({example.subset for example in examples})
    cuhk = [e for e in examples if len(subsets) == 1 or "cuhk" in e.subset.casefold()]
    require(bool(cuhk), f"none of {format_names(subsets)} is cuhk; set --data to CUHK's directory.")
    return cuhk


def _load_split(examples: Sequence[Example]) -> _Split:
    aligned = align_examples(examples, AlignmentTemplate.make_standard())
    photos, sketches = stack_examples(aligned, CUFS_SIZE)
    return _Split(
        [example.identity for example in examples],
        np.stack([preprocess_face(photo) for photo in photos]),
        {"artist": sketches, "express": np.stack([sketch_bytes(photo) for photo in photos])},
    )


def _compute_ranks(split: _Split, recognizers: _Recognizers) -> dict[str, dict[str, np.ndarray]]:
    return {
        kind: {name: identity_ranks(sketches, split.photos, r) for name, r in recognizers.items()}
        for kind, sketches in split.sketches.items()
    }


def _summarize_ranks(ranks: np.ndarray) -> dict[str, float]:
    accuracies = {f"rank_{k}": compute_accuracy(ranks, k) for k in (1, 5, 10)}
    return {"people": len(ranks), "hits": int((ranks == 1).sum())} | accuracies


def _jitter_sketches(split: _Split, kind: str, d: int, seed: int, variant: int) -> list[np.ndarray]:
    return [
        jitter_bytes(sketch, draw_displacements(CUFS_SIZE, d, seed=seed, name=n, variant=variant))
        for n, sketch in zip(split.names, split.sketches[kind], strict=True)
    ]


def _run_jitter_experiments(split: _Split, recognizers: _Recognizers) -> Iterator[dict[str, Any]]:
    galleries = {name: enrol(split.photos, recognizer) for name, recognizer in recognizers.items()}
    truth = range(len(split.names))
    experiments = list(itertools.product(SEEDS, D_VALUES, range(1, VARIANT_COUNT + 1)))
    for seed, d, variant in tqdm.tqdm(experiments, unit="experiment", disable=None):
        result: dict[str, Any] = {"seed": seed, "d": d, "variant": variant}
        for kind in split.sketches:
            probes = _jitter_sketches(split, kind, d, seed, variant)
            result[kind] = {
                name: compute_accuracy(gallery.search(probes, truth=truth, top=1).ranks)
                for name, gallery in galleries.items()
            }
        yield result


def _measure_similarity(split: _Split) -> dict[str, dict[str, float]]:
    """Returns the median of each of `_METRICS`, between each kind of sketch and the grey photo."""
    d, photos = compute_default_d(CUFS_SIZE), as_float(split.photos)
    jittered = {
        f"{k}_jittered": np.stack(_jitter_sketches(split, k, d, 0, 1)) for k in _KIND_LABELS
    }
    return {
        kind: {
            name: float(np.median(jax.jit(metric)(as_float(sketches), photos)))
            for name, metric in _METRICS.items()
        }
        for kind, sketches in (split.sketches | jittered).items()
    }


def _format_tables(record: dict[str, Any]) -> str:
    crop = ",".join(map(str, record["crop"].values()))
    text = (
        f"{format_table(list(_make_recognition_rows(record)))}\n\n"
        f"{format_table(list(_make_similarity_rows(record['similarity'])))}\n\n"
        f"FaReS is the paper's recognizer. Its crop, {crop}, was selected on the training split.\n"
        "Default is `c2f recognize`, which needs no crop. All of these are viewed sketches."
    )
    if names := record["test_people_seen_by_default"]:
        text += f"\nDisregard Default: it was trained on the test pairs {format_names(names, 3)}."
    return text


def _make_recognition_rows(record: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    def make_row(split: str, kind: str, name: str, published: str) -> tuple[str, ...]:
        scores = record["recognition"][split][kind]
        cells = [
            f"{scores[key]['rank_1']:.1%} ({scores[key]['hits']})" if key in scores else "-"
            for key in (name, "default")
        ]
        label = f"{_KIND_LABELS[kind]}, {name}, {scores[name]['people']} {_SPLIT_LABELS[split]}"
        return label, published, *cells

    def make_jitter_rows(kind: str, name: str, *published: str) -> Iterator[tuple[str, ...]]:
        runs, label = record["jitter"], f"{_KIND_LABELS[kind]} jittered, {name}"
        means = [
            [np.mean([run[kind][key] for run in runs if run["d"] == d]) for d in D_VALUES]
            for key in (name, "default")
        ]
        ranges = (f"{min(values):.1%} to {max(values):.1%}" for values in means)
        yield f"{label}, d = {D_VALUES[-1]} to {D_VALUES[0]}", published[0], *ranges
        yield f"{label}, mean of {len(runs)}", published[1], *(f"{np.mean(x):.1%}" for x in means)

    yield "Matched at rank 1", "Paper", "FaReS", "Default"
    yield make_row("test", "artist", "uncropped", "71%")
    yield make_row("test", "artist", "cropped", "97%")
    yield make_row("train", "artist", "cropped", "96.6% (85)")
    yield make_row("test", "express", "uncropped", "100%")
    yield make_row("test", "express", "cropped", "100%")
    yield from make_jitter_rows("artist", "cropped", "81% to 89%", "88.7%")
    yield from make_jitter_rows("express", "uncropped", "-", "98.7% to 99.8%")
    yield from make_jitter_rows("express", "cropped", "-", "98.7% to 99.8%")
    if "all_test" in record["recognition"]:
        yield from (make_row("all_test", kind, "cropped", "-") for kind in _KIND_LABELS)


def _make_similarity_rows(medians: dict[str, dict[str, float]]) -> Iterator[tuple[str, ...]]:
    yield "Median against the photo", "Paper's Q", "Q", "Windowed Q", "Paper's peak", "Peak"
    for kind, label, published_q, published_peak in (
        ("artist", "Artists'", "0.5", "0.06"),
        ("artist_jittered", "Artists' jittered", "0.40 to 0.47", "-"),
        ("express", "Express", "0.7", "0.62"),
        ("express_jittered", "Express jittered", "0.42 to 0.49", "0.058"),
    ):
        q, windowed_q, peak = (f"{medians[kind][name]:.3f}" for name in _METRICS)
        yield label, published_q, q, windowed_q, published_peak, peak
