"""Scores style transfer on an artist who was held out of training.

python -m benchmarks.imitation --data=CUFSF
python -m benchmarks.imitation --data=FS2K --style=bold --counts=10 --draws=1 --others=RUN,RUN

The drawings are training sketches, and the photos are the test pairs'. Each of --others is a run of
the `like` preset with one setting changed.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

import c2f_jax
from c2f_jax.allocator import keep_freed_memory
from c2f_jax.data.dataset import Example, open_dataset, stack_examples
from c2f_jax.experiments.comparison import compute_changes, make_change_rows
from c2f_jax.experiments.statistics import format_table
from c2f_jax.image.conversion import as_bytes
from c2f_jax.metrics.lpips import load_lpips
from c2f_jax.metrics.suite import QUALITY, score_methods
from c2f_jax.recognition import identity_ranks
from c2f_jax.training.episodes import align_full_frame_pairs

_METRICS = [metric for metric in QUALITY if metric.name in ("ssim", "fsim", "scoot", "lpips")]


def print_scores(
    models: dict[str, c2f_jax.Model],
    train: Sequence[Example],
    test: Sequence[Example],
    counts: Sequence[int],
    sample_count: int,
) -> None:
    """Prints the means, and each row's paired change from the first."""
    model = next(iter(models.values()))
    (photos, targets), rows = stack_examples(test, model.size), {}
    for seed in range(sample_count):
        order = np.random.default_rng(seed).permutation(len(train))[: max(counts)]
        drawings = list(stack_examples([train[i] for i in order.tolist()], model.size)[1])
        for name, variant in models.items():
            for count in counts:
                like = variant.like(drawings[:count], aligned=True)
                rows[f"{name}, {count} drawings, sample {seed + 1}"] = as_bytes(like.sketch(photos))
    rows["pencil draft"] = as_bytes(model.sketch(photos, method="coarse"))
    if test[0].style in model.styles:
        rows["trained on the style"] = as_bytes(model.sketch(photos, style=test[0].style))
    table, first = score_methods(rows, targets, load_lpips(), metrics=_METRICS), next(iter(rows))
    means = [[f"{len(test)} pairs", *(metric.label for metric in _METRICS), "Rank 1"]]
    for name, scores in table.items():
        is_rank_1 = identity_ranks(rows[name], photos) == 1
        means.append([name, *(f"{values.mean():.4f}" for values in (*scores.values(), is_rank_1))])
    differences = make_change_rows(compute_changes(table, first), first, "change")
    print(format_table(means), format_table(differences), sep="\n\n")


def main(_: Sequence[str]) -> None:
    """Loads the models and the dataset that the flags name, and prints the scores."""
    args, model = flags.FLAGS, c2f_jax.load(flags.FLAGS.workdir)
    dataset, name = open_dataset(Path(args.data)), Path(args.workdir or "bundled").name
    train, test = ([e for e in x if e.style == args.style] for x in (dataset.train, dataset.test))
    others = {
        Path(run).name: dataclasses.replace(
            model, transfer_weights=c2f_jax.load(run).require_transfer_weights()
        )
        for run in args.others
    }
    pairs = align_full_frame_pairs(train, model), align_full_frame_pairs(test[: args.pairs], model)
    print_scores({name: model} | others, *pairs, list(map(int, args.counts)), args.draws)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The dataset's directory.", required=True)
    flags.DEFINE_string("style", "", "One of its styles, if it has any.")
    flags.DEFINE_string("workdir", None, "A model other than the bundled one.")
    flags.DEFINE_list("others", [], "Runs to compare with.")
    flags.DEFINE_list("counts", "10", "The numbers of reference drawings to evaluate.")
    flags.DEFINE_integer("draws", 3, "The number of random samples of drawings.")
    flags.DEFINE_integer("pairs", None, "The maximum number of test pairs.")
    keep_freed_memory()
    app.run(main)
