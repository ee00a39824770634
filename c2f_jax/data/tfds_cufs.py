"""The tensorflow-datasets builders for CUFS and FS2K. This module imports that library."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from c2f_jax.data.dataset import Example, open_dataset

_CITATION = """@article{wang2009face,
  title={Face Photo-Sketch Synthesis and Recognition},
  author={Wang, Xiaogang and Tang, Xiaoou},
  journal={IEEE Transactions on Pattern Analysis and Machine Intelligence},
  year={2009}
}"""


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Disables TFDS's request to Google Cloud Storage for an unbuilt dataset's metadata."""


class _PairBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds a dataset from the result of `open_dataset(manual_dir)`."""

    METADATA: ClassVar[dict[str, str]]

    def __init__(self, *, file_format: str | None = None, **options: Any) -> None:
        # TFDS's default, TFRecord, needs TensorFlow.
        super().__init__(file_format=file_format or "array_record", **options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "name": tfds.features.Text(),
            "subset": tfds.features.Text(),
            "style": tfds.features.Text(),
            "attributes": tfds.features.Text(doc="Comma-separated labels."),
            "position": tfds.features.Scalar(np.int64, doc="The pair's index in its split."),
            "photo": tfds.features.Image(shape=(None, None, 3), encoding_format="png"),
            "sketch": tfds.features.Image(shape=(None, None, 1), encoding_format="png"),
        }
        return _LocalInfo(
            builder=self,
            description="Face photos, each with an artist's sketch.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("photo", "sketch"),
            **self.METADATA,
            license="For non-commercial research. Not to be redistributed.",
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        dataset = open_dataset(Path(dl_manager.manual_dir))
        splits = {"train": dataset.train, "test": dataset.test, "validation": dataset.validation}
        return {name: self._generate_examples(pairs) for name, pairs in splits.items() if pairs}

    def _generate_examples(self, pairs: Sequence[Example]) -> Iterator[tuple[int, dict[str, Any]]]:
        for position, example in enumerate(pairs):
            photo, sketch = example.images()
            texts = {key: getattr(example, key) for key in ("name", "subset", "style")}
            texts["attributes"] = ",".join(example.attributes)
            labels = {key: os.fsencode(text) for key, text in texts.items()}
            images = {"photo": _encode_png(photo), "sketch": _encode_png(sketch)}
            yield position, {"position": position, **labels, **images}


class Cufs(_PairBuilder):
    """The CUHK Face Sketch database."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Obtain the subsets as docs/tfds.md describes, and arrange them in manual_dir as
    {cuhk,ar,xm2vts}/{train,test}/{photos,sketches}/.
    """
    METADATA: ClassVar = {
        "homepage": "http://mmlab.ie.cuhk.edu.hk/archive/facesketch.html",
        "citation": _CITATION,
    }


class Fs2k(_PairBuilder):
    """FS2K: unconstrained photos, in three artists' styles."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Unpack FS2K, from its home page, as manual_dir."
    METADATA: ClassVar = {"homepage": "https://github.com/DengPingFan/FS2K"}


def _encode_png(pixels: np.ndarray) -> bytes:
    """Returns `pixels` as a PNG file. TFDS would need TensorFlow to encode an array."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
