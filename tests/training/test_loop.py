"""Real training runs of the smoke preset. Scripted ones are in test_recovery.py."""

import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import c2f_jax
from c2f_jax.data.dataset import open_dataset, split_validation, stack_examples
from c2f_jax.training.lease import acquire_lease


def has_same_params(first_run, second_run):
    leaves = (jax.tree.leaves(c2f_jax.load(run).params) for run in (first_run, second_run))
    return all(np.array_equal(a, b) for a, b in zip(*leaves, strict=True))


@pytest.fixture
def run(toy_run, tmp_path):
    return shutil.copytree(toy_run, tmp_path / "moved")


@pytest.fixture
def train(c2f, toy_data, run):
    def run_train(*settings, **flags):
        overrides = (f"--config.{setting}" for setting in settings)
        return c2f(
            "train", *overrides, **{"config": "smoke", "data": toy_data, "workdir": run} | flags
        )

    return run_train


def test_training_lowers_the_error_and_a_moved_run_sketches(run, toy_data):
    photos, sketches = stack_examples(open_dataset(toy_data).test)
    error = np.abs(c2f_jax.load(run).sketch(photos, method="coarse") - sketches / 255).mean()
    assert error < 0.4 * np.abs(0.5 - sketches / 255).mean()  # An untrained model outputs 0.5.
    events = b"".join(path.read_bytes() for path in (run / "logs").iterdir())
    assert all(tag in events for tag in (b"loss/l1", b"validation/ssim", b"photo_ours_artist"))


def test_the_bank_contains_no_validation_or_test_pair(toy_run, toy_data):
    training, validation = split_validation(open_dataset(toy_data).train, 0.08)
    model = c2f_jax.load(toy_run)
    assert len(validation) == 1
    np.testing.assert_allclose(model.bank.sketches * 255, stack_examples(training)[1], atol=1e-3)
    assert model.provenance.photo_digests == {example.photo_digest for example in training}


def test_resuming_past_a_flipped_bit_equals_the_uninterrupted_run(train, run, toy_run):
    paths = (run / "checkpoints/coarse/40/state").rglob("d/*")
    largest = max(paths, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    (run / "model.npz").unlink()
    status, _, err = train()
    assert status == 0
    assert "Checkpoint 40 is damaged; using 20" in err
    assert (run / "checkpoints/unreadable-coarse-40/state").is_dir()
    assert jax.default_backend() != "cpu" or has_same_params(run, toy_run)


def test_a_finished_run_takes_new_fine_settings_without_checkpoints(train, run, toy_run):
    shutil.rmtree(run / "checkpoints")
    assert train("fine.alpha=4", "bank.colour").status == 0
    model = c2f_jax.load(run)
    assert (model.fine.alpha, model.bank.photos.shape[-1]) == (4, 3)
    assert has_same_params(run, toy_run)


def test_another_config_dataset_or_job_is_rejected(train, run, toy_data, tmp_path):
    before = (run / "model.npz").read_bytes(), (run / "run.json").read_bytes()
    assert train("generator.width=16").is_rejected("generator.width was 8 and is now 16")
    assert train("train.steps=10").is_rejected("already at step 40")
    other_data = shutil.copytree(toy_data, tmp_path / "other")
    Image.new("L", (40, 48)).save(other_data / "train/sketches/3.png")
    assert train(data=other_data).is_rejected("other pairs")
    with acquire_lease(run):
        assert train().is_rejected("another run")
    assert ((run / "model.npz").read_bytes(), (run / "run.json").read_bytes()) == before


def test_a_record_with_a_wrong_type_is_rejected_by_key(train, run):
    text = (run / "run.json").read_text()
    (run / "run.json").write_text(text.replace('"steps": 40', '"steps": "40"'))
    assert train().is_rejected("run.json", "train.steps")


def test_the_model_file_contains_no_training_image(run, toy_data):
    with np.load(run / "model.npz") as archive:
        assert not any(archive[name].shape[1:3] == (48, 40) for name in archive)
    photo, with_bank = stack_examples(open_dataset(toy_data).test)[0][0], c2f_jax.load(run)
    (bank_path,) = run.glob("training-images-*.npz")
    bank_path.unlink()
    without_bank = c2f_jax.load(run)
    np.testing.assert_array_equal(without_bank.draft(photo), with_bank.draft(photo))
    with pytest.raises(c2f_jax.InputError, match="training-images"):
        without_bank.sketch(photo)


def test_the_joint_phase_learns_maps_and_a_bank_and_resumes(train, run, toy_run):
    joint = ("joint.steps=8", "joint.learn_bank", "joint.learning_rate=1e-3")
    joint += ("fine.patch_size=5", "fine.overlap=1", "fine.search_radius=1", "fine.candidates=2")
    assert train(*joint, "train.checkpoint_every=4").status == 0
    before, after = c2f_jax.load(toy_run), c2f_jax.load(run)
    for learned in (after.fine.alpha, after.fine.beta, after.fine.keep):
        assert learned.shape == c2f_jax.grid_for(after.bank, after.fine).shape
        assert np.ptp(learned) > 0
    assert np.abs(after.bank.sketches - before.bank.sketches).max() > 1 / 255
    assert not has_same_params(run, toy_run)

    next(run.glob("training-images-*.npz")).unlink()
    assert train(*joint).is_rejected("training-images", "model.npz elsewhere")
    (run / "model.npz").unlink()
    for name in ("joint/48", "coarse"):
        shutil.rmtree(run / "checkpoints" / name)
    assert "at step 44" in train(*joint).err

    shutil.rmtree(run / "checkpoints")
    assert train().is_rejected("joint.learning_rate was")
    assert train(*joint).status == 0
    if jax.default_backend() == "cpu":
        resumed = c2f_jax.load(run)
        np.testing.assert_array_equal(resumed.fine.alpha, after.fine.alpha)
        np.testing.assert_array_equal(resumed.bank.sketches, after.bank.sketches)


def test_a_vif_loss_on_small_pairs_is_rejected_before_the_first_phase(train, tmp_path):
    result = train("joint.steps=1", "loss.vif=[(1,0),(1,1)]", workdir=tmp_path / "new")
    assert result.is_rejected("set loss.vif to 0")
    assert not (tmp_path / "new").exists()
