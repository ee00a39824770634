import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import c2f_jax
from c2f_jax.data.sample import load_sample_portrait
from c2f_jax.image.conversion import as_float, convert_channels
from tests.synthetic import make_faces

RUN_WITHOUT_JAX = """
import sys
sys.modules["jax"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
(photos,) = session.get_inputs()
np.save(sys.argv[2], session.run(None, {photos.name: np.load(sys.argv[2])})[0])
"""


@pytest.mark.slow
def test_onnx_computes_the_coarse_sketch_without_jax_or_telemetry(c2f, tmp_path, monkeypatch):
    pytest.importorskip("jax2onnx")
    photo = np.float32(as_float(load_sample_portrait()))
    padded, grey = photo.clip(0, 0.99), convert_channels(convert_channels(photo, 1), 3)
    padded[:20], padded[:, 180:] = 1, 1
    np.save(array := tmp_path / "x.npy", photos := np.stack([photo[:, ::-1], padded, grey]))
    file = tmp_path / "m.onnx"
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert c2f("export", output=file, style="line").status == 0
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_JAX, file, array], check=True)
    expected = c2f_jax.load().sketch(photos, method="coarse", style="line")
    np.testing.assert_allclose(np.load(array), expected, atol=1 / 255)
    assert c2f("export", output=file, style="bold").is_rejected("overwritten")


def test_training_images_are_exported_only_on_request(c2f, toy_run, tmp_path):
    file, photos = tmp_path / "m.jax", make_faces(3)[0]
    photos[1] = convert_channels(photos[1], 1)
    assert c2f("export", output=file, workdir=toy_run).is_rejected("--training_images")
    assert not file.exists()
    assert c2f("export", "--training_images", output=file, workdir=toy_run).status == 0
    program = jax.export.deserialize(bytearray(file.read_bytes()))
    expected = c2f_jax.load(toy_run).sketch(photos)
    np.testing.assert_allclose(program.call(photos), expected, atol=1 / 255)


def test_bad_flags_are_rejected(c2f, tmp_path):
    assert c2f("export", output=tmp_path / "m.pt").is_rejected(".onnx or .jax")
    assert c2f("export", output=tmp_path / "m.onnx", method="c2f").is_rejected("only the generator")
    assert c2f("export", output=tmp_path / "m.onnx", style="oil").is_rejected("pencil")
