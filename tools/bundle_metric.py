"""Learns the default recognizer from the training pairs of CUFS, CUFSF and FS2K.

python -m tools.bundle_metric --cufs=CUFS --cufsf=CUFSF --fs2k=FS2K [--output=metric.npz]

A database whose flag is not set is omitted.
"""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path

from absl import app, flags

from c2f_jax.data.dataset import Example, open_dataset
from c2f_jax.errors import InputError, require
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.recognition.learning import compute_scatter
from c2f_jax.recognition.metric import METRIC_FILE, Metric, Scatter
from c2f_jax.recognition.preprocessing import preprocess_face

# Each database's weight at each zoom. The zooms cover crops up to CUFSF's, which is the
# tightest. FS2K has less weight because its sketches were examples, and so never exaggerate.
WEIGHTS = {
    "cufs": {1.0: 0.5, 1.25: 0.25, 1.5: 0.25},
    "cufsf": {1.0: 1.0},
    "fs2k": {1.0: 0.25, 1.25: 0.125, 1.5: 0.125},
}


def learn_from_databases(databases: Mapping[str, Sequence[Example]]) -> Metric:
    """Returns the metric of `databases`. A database's subsets and styles share its weight."""
    require(bool(databases), f"expected a training set; set --{' or --'.join(WEIGHTS)}.")
    scatters, weights = [], []
    for name, examples in databases.items():
        subsets = collections.defaultdict(list)
        for example in _align_examples(examples) if name == "fs2k" else examples:
            pair = [preprocess_face(image) for image in example.images()]
            subsets[example.subset, example.style].append(pair)
        for pairs in subsets.values():
            photos, sketches = zip(*pairs, strict=True)
            for zoom, weight in WEIGHTS[name].items():
                scatters.append(compute_scatter(sketches, photos, zoom))
                weights.append(weight / len(subsets))
    digests = frozenset(e.photo_digest for examples in databases.values() for e in examples)
    return Metric.from_scatter(Scatter.from_mixture(scatters, weights), digests)


def _align_examples(examples: Sequence[Example]) -> list[Example]:
    """Aligns each pair by its photo's face, and skips pairs in which none is detected."""
    template = AlignmentTemplate.make_standard()
    detections = ((e, template.find_anchors(e.read_originals()[0])) for e in examples)
    return [e.with_alignment(x[0], template.size, template.eyes) for e, x in detections if x]


def main(_: Sequence[str]) -> str | None:
    """Learns and writes the metric. Returns an error message on failure."""
    directories = {
        name: Path(directory) for name in WEIGHTS if (directory := flags.FLAGS[name].value)
    }
    try:
        metric = learn_from_databases({k: open_dataset(v).train for k, v in directories.items()})
        metric.save(Path(flags.FLAGS.output))
    except InputError as error:
        return str(error)
    print(flags.FLAGS.output)
    return None


if __name__ == "__main__":
    for database in WEIGHTS:
        flags.DEFINE_string(database, None, f"The directory of {database.upper()}.")
    flags.DEFINE_string("output", str(METRIC_FILE), "The file to write.")
    app.run(main)
