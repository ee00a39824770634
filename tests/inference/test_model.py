import json

import numpy as np
import pytest

import c2f_jax
from c2f_jax.image.conversion import as_bytes, convert_channels
from c2f_jax.inference import serialization
from tests.synthetic import make_faces

PHOTOS, _ = make_faces(3, seed=5)


@pytest.fixture(scope="module")
def model(toy_run):
    return c2f_jax.load(toy_run)


def test_sketch_is_the_two_stages(model):
    coarse = model.sketch(PHOTOS[0], method="coarse")
    expected = c2f_jax.refine(PHOTOS[0], coarse, model.bank, model.fine)
    np.testing.assert_allclose(model.sketch(PHOTOS[0]), expected, atol=1e-4)


@pytest.mark.parametrize("seed", [None, 3])
def test_a_result_is_repeatable_in_any_batch(model, seed):
    together = model.sketch(PHOTOS, seed=seed)
    np.testing.assert_array_equal(together, [model.sketch(photo, seed=seed) for photo in PHOTOS])
    assert not np.array_equal(together, model.sketch(PHOTOS, seed=4))


def test_every_form_of_a_photo_is_accepted(model):
    grey = as_bytes(convert_channels(PHOTOS[0], 1))
    expected = model.sketch(grey[..., 0])
    opaque = np.dstack([grey] * 3 + [np.full_like(grey, 255)])
    for form in (grey, grey.repeat(3, -1), grey[..., 0] / 255, opaque):
        np.testing.assert_allclose(model.sketch(form), expected, atol=1 / 255)
    assert model.sketch(np.ones((100, 70, 3))).shape == model.size == (48, 40)
    assert model.draft(np.ones((100, 70, 3), np.uint8)).shape == (100, 70)
    np.testing.assert_array_equal(model.draft(grey), model.sketch(grey, method="coarse"))


def test_resizing_keeps_the_padding_blank(model):
    photo = as_bytes(PHOTOS[0]).clip(0, 254).repeat(2, 0).repeat(2, 1)
    photo[:30] = 255
    sketch = model.sketch(photo, method="coarse")
    assert np.ptp(sketch[:15]) == 0 < np.ptp(sketch[20:])


def test_the_fine_stage_rejects_another_size_under_apply(model):
    with pytest.raises(c2f_jax.InputError, match=r"needs the model's, \(48, 40\)"):
        model.apply(model.params, np.ones((100, 70, 3), np.float32))


def test_channels_first_are_not_taken_for_a_batch(model):
    with pytest.raises(c2f_jax.InputError, match="or three"):
        model.sketch(PHOTOS[0].transpose(2, 0, 1))


@pytest.mark.parametrize("change", [lambda x: x * np.nan, lambda x: x[1:], None])
def test_broken_weights_are_rejected_on_loading(toy_run, tmp_path, change):
    arrays = dict(np.load(toy_run / "model.npz"))
    weights = arrays.pop(name := "generator/params/network/Conv_1/kernel")
    np.savez(tmp_path / "model.npz", **arrays, **({name: change(weights)} if change else {}))
    with pytest.raises(c2f_jax.InputError, match=r"model\.npz is damaged.*Conv_1"):
        c2f_jax.load(tmp_path)


def test_a_file_with_an_extreme_compression_ratio_is_rejected(tmp_path):
    np.savez_compressed(tmp_path / "model.npz", bank=np.zeros((2000, 250, 200), np.uint8))
    with pytest.raises(c2f_jax.InputError, match="unpacks to 100 MB"):
        c2f_jax.load(tmp_path)


def test_saving_loses_nothing(model, tmp_path):
    serialization.save_model(model, tmp_path)
    loaded = c2f_jax.load(str(tmp_path))
    assert (loaded.fine, loaded.provenance.photo_digests) == (
        model.fine,
        model.provenance.photo_digests,
    )
    np.testing.assert_array_equal(loaded.sketch(PHOTOS), model.sketch(PHOTOS))


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_bad_model_files_are_rejected_and_run_no_code(toy_run, tmp_path):
    path, whole = tmp_path / "model.npz", (toy_run / "model.npz").read_bytes()
    with pytest.raises(c2f_jax.InputError, match="does not exist"):
        c2f_jax.load(tmp_path)
    for content in (b"", b"text", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(c2f_jax.InputError, match="damaged"):
            c2f_jax.load(tmp_path)
    np.savez(path, header=np.array(PicklePayload(tmp_path / "ran"), object))
    with pytest.raises(c2f_jax.InputError, match="damaged"):
        c2f_jax.load(tmp_path)
    assert not (tmp_path / "ran").exists()
    np.savez(path, header=json.dumps({"format": 99}))
    with pytest.raises(c2f_jax.InputError, match="upgrade"):
        c2f_jax.load(tmp_path)
