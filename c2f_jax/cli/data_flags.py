"""The flags that name a dataset: a directory, or `tfds:NAME`."""

import functools
import operator
from pathlib import Path

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.data.dataset import Dataset, open_dataset
from c2f_jax.data.layouts import LAYOUTS
from c2f_jax.data.tfds import BUILDERS, build, open_tfds
from c2f_jax.io.files import parse_path

_TFDS_PREFIX = "tfds:"
_TFDS_FLAGS = {
    name: f"With --data=tfds:{name}, the directory to build it from. Needed only once."
    for name in BUILDERS
} | {
    "tfds_dir": "The root of tfds: datasets. Default: $TFDS_DATA_DIR, or ~/tensorflow_datasets.",
    "photo_feature": "The photo's feature in a tfds: dataset. Default: photo.",
    "sketch_feature": "The sketch's feature in a tfds: dataset. Default: sketch.",
}


def define_data(arguments: Arguments) -> None:
    """Defines the flags that `open_data` reads."""
    text = (
        "A directory with photos/ and sketches/, or with train/ and test/ of those, or in one of "
        "pix2pix's layouts, or all of CUFS or FS2K, local or at gs://BUCKET/DIRECTORY; or "
        "tfds:NAME for a tensorflow-datasets dataset. Repeat the flag to concatenate datasets."
    )
    arguments.define_flag(flags.DEFINE_multi_string, "data", None, text, required=True)
    for name, text in _TFDS_FLAGS.items():
        arguments.define_flag(flags.DEFINE_string, name, None, text)


def define_layout(arguments: Arguments) -> None:
    """Defines `--layout`, which stands for `data.layout` in a command that has no config."""
    text = "side_by_side reads pix2pix's combined files, with the photo in the left half."
    arguments.define_flag(flags.DEFINE_enum, "layout", "auto", LAYOUTS, text)


def get_data_sources(arguments: Arguments) -> list[Path | str]:
    """Returns each value of `--data`: a `Path`, or the string `tfds:NAME`."""
    if not all(values := arguments["data"]):
        raise arguments.make_usage_error("--data is empty;")
    return [x if x.startswith(_TFDS_PREFIX) else parse_path(x) for x in values]


def open_data(arguments: Arguments, layout: str = "auto") -> Dataset:
    """Returns the concatenation of the datasets that `--data` names; see `open_dataset`."""
    sources = get_data_sources(arguments)
    names = [x.removeprefix(_TFDS_PREFIX) for x in sources if isinstance(x, str)]
    if not names:
        arguments.reject_unused("it requires --data=tfds:NAME", *_TFDS_FLAGS)
    for builder in BUILDERS:
        if builder not in (name.partition(":")[0] for name in names):
            arguments.reject_unused(f"it requires --data=tfds:{builder}", builder)
        elif arguments[builder] is not None:
            build(builder, arguments.get_path(builder), arguments["tfds_dir"])
    features = {side: arguments[f"{side}_feature"] or side for side in ("photo", "sketch")}
    datasets = (
        open_tfds(source.removeprefix(_TFDS_PREFIX), arguments["tfds_dir"], **features)
        if isinstance(source, str)
        else open_dataset(source, layout)
        for source in sources
    )
    return functools.reduce(operator.add, datasets)
