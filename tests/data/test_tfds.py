import io
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from c2f_jax.cli.arguments import Arguments
from c2f_jax.cli.data_flags import define_data, open_data
from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.data.tfds import build_cufs, open_tfds
from c2f_jax.errors import InputError

pytest.importorskip("array_record")
tfds = pytest.importorskip("tensorflow_datasets")


@pytest.fixture(scope="module", autouse=True)
def _offline():
    """Fails a test before it can name a cloud bucket or open a connection."""

    def raise_on_network_access(*arguments, **_):
        pytest.fail(f"network access: {arguments}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorflow_datasets.core.utils.gcs_utils.gcs_path", raise_on_network_access)
        patch.setattr(socket, "getaddrinfo", raise_on_network_access)
        patch.setattr(socket.socket, "connect", raise_on_network_access)
        yield


def open_with_flags(**flags):
    arguments = Arguments("train")
    define_data(arguments)
    arguments.parse([f"--{name}={value}" for name, value in flags.items()])
    return open_data(arguments)


def encode_png(image):
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def source_directory(toy_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("source_directory")
    for subset in ("cuhk", "är"):
        shutil.copytree(toy_data, directory / subset)
    return directory


@pytest.fixture(scope="module")
def tfds_dir(source_directory, tmp_path_factory):
    """A TFDS root with CUFS, and a third-party dataset that has a config and nested features."""
    directory = tmp_path_factory.mktemp("tfds_dir")
    build_cufs(source_directory, directory)
    from c2f_jax.data.tfds_cufs import _LocalInfo

    class Doodles(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("2.1.0")
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="small"),)

        def _info(self):
            image = tfds.features.Image
            features = {"face": image(), "drawn": {"ink": image()}, "age": np.int64}
            return _LocalInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for level in range(5):
                face = Image.new("RGB", (6, 8), (level, 9, 9)).quantize()
                ink = Image.new("RGBA", (6, 8), (0, 0, 0, 0))
                yield level, {"face": encode_png(face), "drawn": {"ink": encode_png(ink)}, "age": 1}

    Doodles(data_dir=directory, file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return directory


def test_cufs_equals_its_source_in_names_order_and_pixels(source_directory, tfds_dir):
    built = open_with_flags(data="tfds:cufs", tfds_dir=tfds_dir)
    source = open_dataset(source_directory)
    assert built == source
    assert (len(built.train), len(built.test)) == (24, 8)
    np.testing.assert_equal(*(stack_examples(d.train + d.test) for d in (built, source)))


def test_build_flag_prints_nothing_and_the_build_is_relocatable(
    toy_data, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "first"))
    assert open_with_flags(data="tfds:cufs", cufs=toy_data) == open_dataset(toy_data)
    assert capsys.readouterr().out == ""
    (tmp_path / "first").rename(tmp_path / "second")
    assert stack_examples(open_tfds("cufs:1.0.0", tmp_path / "second").test)[1].shape == (4, 48, 40)


def test_an_earlier_build_is_reused_only_for_the_same_pairs(source_directory, tfds_dir, tmp_path):
    assert build_cufs(source_directory, tfds_dir) == tfds_dir / "cufs" / "1.0.0"
    changed = shutil.copytree(source_directory, tmp_path / "changed")
    Image.new("L", (40, 48)).save(changed / "cuhk/test/sketches/12.png")
    with pytest.raises(InputError, match="built from other pairs"):
        build_cufs(changed, tfds_dir)


def test_a_bad_file_is_named_and_leaves_no_dataset(toy_data, tmp_path):
    broken = shutil.copytree(toy_data, tmp_path / "broken")
    (broken / "test/photos/13.png").write_text("no image")
    with pytest.raises(InputError, match=r"^\S*13\.png cannot be read[^\n]*$"):
        build_cufs(broken, tmp_path / "tfds_dir")
    with pytest.raises(InputError, match="add --cufs=DIRECTORY"):
        open_tfds("cufs", tmp_path / "tfds_dir")


@pytest.mark.parametrize("name", ["doodles", "doodles/small", "doodles/small:2.*.*"])
def test_another_dataset_is_read_by_its_feature_names(tfds_dir, name):
    dataset = open_with_flags(
        data=f"tfds:{name}", tfds_dir=tfds_dir, photo_feature="face", sketch_feature="drawn/ink"
    )
    photos, sketches = stack_examples(dataset.train)
    assert [example.name for example in dataset.train] == [f"train-{index}" for index in range(5)]
    assert sorted(photos[:, 0, 0].tolist()) == [[level, 9, 9] for level in range(5)]
    assert (sketches == 255).all()
    assert not dataset.test


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"data": "tfds:doodles"}, "--photo_feature .* drawn/ink, face"),
        ({"data": "tfds:cufs", "sketch_feature": "name"}, "no image feature 'name'"),
        ({"data": "tfds:cufs", "sketch_feature": "photo"}, "both 'photo'"),
        ({"data": "tfds:mnist"}, "has no dataset mnist"),
        ({"data": "tfds:unheard_of"}, "has no dataset unheard_of"),
        ({"data": "tfds:cufs:9.0.0"}, "has no dataset cufs:9"),
        ({"data": "tfds:"}, "not a dataset's name"),
        ({"data": "tfds:someone:faces"}, "not a dataset's name"),
        ({"data": "tfds:cufs/data_dir=elsewhere"}, "not a dataset's name"),
        ({"data": "tfds:doodles", "cufs": "."}, "--cufs has no effect.* requires --data=tfds:cufs"),
        ({"data": "."}, "--tfds_dir has no effect.* requires --data=tfds:NAME"),
    ],
)
def test_invalid_flags_are_rejected(tfds_dir, flags, message):
    with pytest.raises(InputError, match=message):
        open_with_flags(tfds_dir=tfds_dir, **flags)


@pytest.mark.parametrize("address", ["gs://bucket/data", "/gs/bucket/data", "s3://bucket"])
def test_cloud_address_is_rejected_before_opening(address, monkeypatch):
    monkeypatch.setattr("c2f_jax.data.tfds._open_builder", lambda *_: pytest.fail("it was opened"))
    monkeypatch.setenv("TFDS_DATA_DIR", address)
    for directory in (address, None):
        with pytest.raises(InputError, match="names a server"):
            open_tfds("cufs", directory)


@pytest.mark.parametrize(
    ("pattern", "corrupt", "message"),
    [
        ("*train.array_record*", lambda content: content[:2000], "cannot be read"),
        ("dataset_info.json", lambda content: content[:50], "cannot be opened"),
        (
            "dataset_info.json",
            lambda content: content.replace(b"array_record", b"tfrecord"),
            "with file_format=array_record",
        ),
    ],
)
def test_corrupt_build_gives_a_one_line_error(tfds_dir, tmp_path, pattern, corrupt, message):
    (file,) = shutil.copytree(tfds_dir / "cufs", tmp_path / "cufs").rglob(pattern)
    file.write_bytes(corrupt(file.read_bytes()))
    with pytest.raises(InputError, match=message) as caught:
        open_tfds("cufs", tmp_path)
    assert "\n" not in str(caught.value)


def test_only_tfds_sources_need_the_extra(toy_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    assert open_with_flags(data=toy_data) == open_dataset(toy_data)
    with pytest.raises(InputError, match=r"\.\[tfds\]"):
        open_with_flags(data="tfds:cufs")


@pytest.mark.slow
def test_the_flags_do_not_import_the_library(pytestconfig):
    code = "import sys, c2f_jax.cli.data_flags; sys.exit('tensorflow_datasets' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath).returncode == 0
