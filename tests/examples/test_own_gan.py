import inspect
import signal
import time

import jax
import numpy as np
import pytest
from scipy import ndimage, special

import c2f_jax
from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.export.onnx import as_onnx
from c2f_jax.export.stablehlo import as_stablehlo
from examples import own_gan
from tests.training.processes import start_process, wait_for_process

pytestmark = pytest.mark.slow

STEP_COUNT = 40


@pytest.fixture(scope="module")
def workdir(toy_data, build_once):
    return build_once("own_gan", lambda path: own_gan.main(str(toy_data), str(path), STEP_COUNT))


def load_model(workdir):
    return c2f_jax.load(workdir, generator=own_gan.Generator())


def start_example(data, workdir, **options):
    return start_process(data, workdir, STEP_COUNT, program=("-m", "examples.own_gan"), **options)


def test_example_is_short():
    assert len(inspect.getsource(own_gan).splitlines()) < 80


def test_stem_is_frozen_and_inference_uses_the_running_statistics(workdir, toy_data):
    model, (photos, targets) = load_model(workdir), stack_examples(open_dataset(toy_data).test)
    params, statistics = (jax.device_get(model.params[k]["own"]) for k in ("params", "batch_stats"))
    np.testing.assert_array_equal(
        params["stem"]["kernel"][..., 0, 0], np.outer([1, 2, 1], [1, 0, -1])
    )
    assert np.abs(statistics["norm"]["mean"]).min() > 0

    def apply_conv(name, x):
        kernels = np.moveaxis(params[name]["kernel"], 3, 0)
        sums = [
            sum(ndimage.correlate(x[..., i], k[..., i], mode="constant") for i in range(x.shape[2]))
            for k in kernels
        ]
        return np.stack(sums, axis=-1) + params[name].get("bias", 0)

    x = apply_conv("body", apply_conv("stem", photos[0].mean(-1, keepdims=True) / 255).clip(0))
    x = (x - statistics["norm"]["mean"]) / np.sqrt(statistics["norm"]["var"] + 1e-5)
    x = x * params["norm"]["scale"] + params["norm"]["bias"]
    expected = special.expit(apply_conv("head", x * special.ndtr(x)) + 2)[..., 0]
    sketches = model.sketch(photos, method="coarse")
    np.testing.assert_allclose(sketches[0], expected, atol=1e-3)
    assert np.abs(sketches - targets / 255).mean() < 0.7 * np.abs(0.88 - targets / 255).mean()


def test_both_exports_match_the_model(workdir, toy_data):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = load_model(workdir)
    photos = np.float32(stack_examples(open_dataset(toy_data).test)[0] / 255)
    exported = jax.export.deserialize(bytearray(as_stablehlo(model, method="coarse")))
    session = onnxruntime.InferenceSession(as_onnx(model))
    for actual in (exported.call(photos), *session.run(None, {"photos": photos})):
        np.testing.assert_allclose(actual, model.sketch(photos, method="coarse"), atol=1 / 255)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU is bitwise reproducible")
def test_killed_run_resumes_to_the_same_variables(workdir, toy_data, tmp_path):
    process, deadline = start_example(toy_data, tmp_path), time.monotonic() + 600
    while not (tmp_path / "model.npz").exists() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.005)
    process.kill()
    wait_for_process(process, -signal.SIGKILL)
    assert "Resuming" in wait_for_process(start_example(toy_data, tmp_path))
    jax.tree.map(
        np.testing.assert_array_equal, *(load_model(x).params for x in (tmp_path, workdir))
    )


@pytest.mark.slow
def test_two_devices_give_the_variables_of_one(workdir, toy_data, tmp_path):
    assert "2 of 2 devices" in wait_for_process(start_example(toy_data, tmp_path, devices=2))
    jax.tree.map(
        lambda actual, expected: np.testing.assert_allclose(actual, expected, atol=1e-4),
        *(load_model(x).params for x in (tmp_path, workdir)),
    )
