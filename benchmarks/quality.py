"""The contribution of each component of a jointly trained model, on its validation pairs.

python -m benchmarks.quality --data=CUFS --before=RUN --control=RUN --joint=RUN [--others=RUN,RUN]
"""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any

from absl import app, flags

import c2f_jax
from c2f_jax.allocator import keep_freed_memory
from c2f_jax.data.dataset import open_dataset
from c2f_jax.experiments.comparison import format_changes
from c2f_jax.experiments.evaluation import make_trivial_baselines, run_methods
from c2f_jax.experiments.held_out import select_validation_pairs
from c2f_jax.metrics.lpips import load_lpips


def run_ablation(data: Path, runs: list[str], others: list[str], vgg: str | None) -> None:
    """Prints each variant's change from the first phase, the joint run and the control."""
    before, control, joint = map(c2f_jax.load, runs)
    paper = c2f_jax.FineSettings()
    variants: dict[str, tuple[c2f_jax.Model, dict[str, Any]]] = {
        "coarse alone": (before, {"method": "coarse"}),
        "the paper's fine stage": (before, {"fine": paper}),
        "+ keep": (before, {}),
        "+ generator tuned through the QP": (dataclasses.replace(before, params=joint.params), {}),
        "+ learned maps": (dataclasses.replace(joint, bank=before.bank), {}),
        "+ learned bank": (joint, {}),
        "that model's own coarse input": (joint, {"method": "coarse"}),
        "as many steps with no fine stage": (control, {"method": "coarse"}),
        "that, then the fine stage with keep": (control, {}),
    }
    variants |= {Path(run).name: (c2f_jax.load(run), {"method": "coarse"}) for run in others}
    methods: dict[str, Any] = {
        name: functools.partial(model.sketch, **options)
        for name, (model, options) in variants.items()
    }
    examples = select_validation_pairs(joint, open_dataset(data), aligned=True)
    weights = load_lpips(Path(vgg) if vgg else None)
    table = run_methods(methods | make_trivial_baselines(joint), examples, joint.size, weights)
    print(format_changes(table, "coarse alone"), end="\n\n")
    for base in ("+ learned bank", "as many steps with no fine stage"):
        later = itertools.dropwhile(base.__ne__, variants)
        print(format_changes({name: table[name] for name in later}, base), end="\n\n")


if __name__ == "__main__":
    DATA = flags.DEFINE_string("data", None, "The dataset of all three runs.", required=True)
    RUNS = [
        flags.DEFINE_string("before", None, "A run with no joint phase.", required=True),
        flags.DEFINE_string("control", None, "--joint, with joint.refine=false.", required=True),
        flags.DEFINE_string("joint", None, "--before, with its joint phase.", required=True),
    ]
    OTHERS = flags.DEFINE_list("others", [], "Controls with one more setting changed.")
    VGG = flags.DEFINE_string(
        "vgg", None, "A directory with VGG16's weights, to skip the download."
    )
    keep_freed_memory()
    app.run(
        lambda _: run_ablation(Path(DATA.value), [x.value for x in RUNS], OTHERS.value, VGG.value)
    )
