"""Reads pairs from tensorflow-datasets (TFDS), from the local disk only, without TensorFlow.

The library is large and optional, so it is imported when a dataset is opened.
"""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock
import numpy as np

from c2f_jax.data.dataset import Dataset, Example, Images, open_dataset
from c2f_jax.data.images import read_photo
from c2f_jax.errors import InputError, format_names, require
from c2f_jax.io.files import InMemoryFile, parse_local_path

BUILDERS = ("cufs", "fs2k")

# TFDS also accepts namespaces and keyword arguments in a name, and either can point at a server.
_NAME_PATTERN = re.compile(r"[a-zA-Z]\w*(/\w[\w.\-]*)?(:(\d+|\*)\.(\d+|\*)\.(\d+|\*))?")


def open_tfds(
    name: str, data_dir: str | Path | None = None, *, photo: str = "photo", sketch: str = "sketch"
) -> Dataset:
    """Opens the `train`, `validation` and `test` splits of a dataset that is already built.

    Images are decoded lazily. CUFS and FS2K have the names and order of their source
    directories. Other datasets are in their stored order, named `train-0` and so on.

    Args:
        name: `NAME`, `NAME/CONFIG` or `NAME/CONFIG:1.0.0`.
        data_dir: A local directory. The default is `$TFDS_DATA_DIR`, or `~/tensorflow_datasets`.
        photo: The photo's image feature. A nested one is written `outer/inner`.
        sketch: The sketch's image feature.
    """
    require(
        bool(_NAME_PATTERN.fullmatch(name)),
        f"{name!r} is not a dataset's name; write tfds:NAME or tfds:NAME/CONFIG:1.0.0.",
    )
    require(photo != sketch, f"the photo and the sketch are both {photo!r}; name two features.")
    builder = _open_builder(name, _resolve_directory(data_dir))
    _require_image_features(builder, {"--photo_feature": photo, "--sketch_feature": sketch})
    splits = builder.info.splits
    require(
        "train" in splits or "test" in splits,
        f"{name} has the splits {format_names(splits)}; it needs one called train or test.",
    )
    train, test, validation = (
        _list_examples(builder, split, photo, sketch) if split in splits else []
        for split in ("train", "test", "validation")
    )
    return Dataset(train, test, validation)


def build(name: str, directory: Path, data_dir: str | Path | None = None) -> Path:
    """Builds "cufs" or "fs2k" from the dataset in `directory`, and returns the build's path.

    An existing build is never overwritten. Raises `InputError` if its pairs differ.
    """
    root = _resolve_directory(data_dir)
    # This reads every file first, because TFDS rewrites the messages of errors raised inside it.
    summary = _summarize_dataset(open_dataset(directory))
    from c2f_jax.data.tfds_cufs import Cufs, Fs2k

    root.mkdir(parents=True, exist_ok=True)
    # All processes of a distributed run call this. TFDS prints its progress on stdout.
    with filelock.FileLock(root / f".{name}.lock"), contextlib.redirect_stdout(sys.stderr):
        builder = {"cufs": Cufs, "fs2k": Fs2k}[name](data_dir=root)
        if builder.is_prepared():
            require(
                _summarize_dataset(open_tfds(f"{name}:{builder.version}", root)) == summary,
                f"{builder.data_dir} was built from other pairs than those in {directory}; delete "
                "it, or choose another --tfds_dir.",
            )
        else:
            settings = _import_tfds().download.DownloadConfig(
                manual_dir=_resolve_directory(directory), try_download_gcs=False
            )
            builder.download_and_prepare(download_config=settings)
    return Path(builder.data_dir)


build_cufs = functools.partial(build, "cufs")


def _import_tfds() -> ModuleType:
    try:
        import array_record  # noqa: F401
        import tensorflow_datasets
    except ImportError as error:
        raise InputError(
            'tfds: datasets need the tfds extra, on Linux; run pip install ".[tfds]" in the '
            "checkout, or give --data a directory."
        ) from error
    return tensorflow_datasets


def _resolve_directory(directory: str | Path | None) -> Path:
    """Returns an absolute path that TFDS cannot read as a cloud address. Requires TFDS."""
    _import_tfds()
    name = directory or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return parse_local_path(parse_local_path(name).resolve())


def _open_builder(name: str, root: Path) -> Any:
    """Returns a built dataset's builder. `tfds.builder` would fall back to the network."""
    from tensorflow_datasets.core import read_only_builder, registered

    try:
        builder = read_only_builder.builder_from_files(name, data_dir=os.fspath(root))
    except registered.DatasetNotFoundError as error:
        fix_hint = f"add --{name}=DIRECTORY to build it" if name in BUILDERS else "build it first"
        raise InputError(f"{root} has no dataset {name}; {fix_hint}, or set --tfds_dir.") from error
    except Exception as error:  # Damaged metadata raises its parser's own exceptions.
        raise _make_rebuild_error(f"{name} in {root} cannot be opened", error) from error
    require(
        _import_tfds().core.FileFormat.ARRAY_RECORD in builder.info.available_file_formats(),
        f"{builder.data_dir} is not stored as array_record, which is readable without TensorFlow; "
        "build it again with file_format=array_record.",
    )
    return builder


def _require_image_features(builder: Any, keys_by_flag: dict[str, str]) -> None:
    features = _import_tfds().features

    def iterate_image_keys(group: Any, prefix: str = "") -> Iterator[str]:
        for key, feature in group.items():
            if isinstance(feature, features.FeaturesDict):
                yield from iterate_image_keys(feature, f"{prefix}{key}/")
            elif isinstance(feature, features.Image) and feature.np_dtype in (np.uint8, np.uint16):
                yield prefix + key

    images = sorted(iterate_image_keys(builder.info.features))
    for flag, key in keys_by_flag.items():
        require(
            key in images,
            f"{builder.name} has no image feature {key!r}; set {flag} to one of its 8-bit or "
            f"16-bit images: {format_names(images) or 'it has none'}.",
        )


class _Records:
    """Random access to one split's records, with their images still encoded."""

    def __init__(self, builder: Any, split: str) -> None:
        self.description = f"the {split} split of {builder.data_dir}"
        self._source = builder.as_data_source(
            split,
            deserialize_method=_import_tfds().decode.DeserializeMethod.RAW_BYTES,
            file_format="array_record",
        )

    def __getitem__(self, index: int) -> Any:
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            return tf_example_pb2.Example.FromString(self._source[index]).features.feature
        except Exception as error:  # The reader is C++, and its errors have no common type.
            raise _make_rebuild_error(f"{self.description} cannot be read", error) from error


def _list_examples(builder: Any, split: str, photo: str, sketch: str) -> list[Example]:
    count = builder.info.splits[split].num_examples
    if not count:
        return []
    records = _Records(builder, split)
    keys = set(builder.info.features.keys())
    has_labels = builder.name in BUILDERS and {"position", "name", "subset"} <= keys
    labels = {"name", "subset", "style", "attributes"} & keys

    def make_example(index: int) -> tuple[int, Example]:
        read = functools.partial(_read_pair, records, index, photo, sketch)
        if not has_labels:
            return index, Example(f"{split}-{index}", "", read)
        record = records[index]
        fields: dict[str, Any] = {k: os.fsdecode(record[k].bytes_list.value[0]) for k in labels}
        fields["attributes"] = tuple(filter(None, fields.get("attributes", "").split(",")))
        example = Example(read=read, whole=builder.name == "fs2k", **fields)
        return record["position"].int64_list.value[0], example

    # TFDS shuffles records as it writes them.
    return [example for _, example in sorted(map(make_example, range(count)), key=lambda x: x[0])]


def _read_pair(records: _Records, index: int, photo: str, sketch: str) -> Images:
    """Decodes a record with `read_photo`, so palettes, alpha and 16 bits read as in files."""
    record = records[index]

    def decode_feature(key: str) -> np.ndarray:
        content = b"".join(record[key].bytes_list.value)
        return read_photo(InMemoryFile(content, f"{key} {index} in {records.description}"))

    return decode_feature(photo), decode_feature(sketch)


def _summarize_dataset(dataset: Dataset) -> list[list[tuple[object, ...]]]:
    return [[(e.name, e.style, e.summary) for e in split] for split in vars(dataset).values()]


def _make_rebuild_error(message: str, cause: Exception) -> InputError:
    first_line = next(iter(str(cause).strip().splitlines()), type(cause).__name__)
    return InputError(f"{message} ({first_line}); build it again.")
