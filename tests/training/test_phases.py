import dataclasses
import re

import jax
import numpy as np
import pytest

import c2f_jax
from c2f_jax.data.dataset import open_dataset
from c2f_jax.runtime.cpu import traced_for
from c2f_jax.runtime.sharding import make_mesh
from c2f_jax.training import phases
from c2f_jax.training.batches import Batch, BatchLoader
from c2f_jax.training.config import TrainConfig, read_config
from c2f_jax.training.phases import CoarsePhase, JointPhase


def test_each_epoch_is_a_new_permutation_of_the_pairs(toy_data):
    batches = BatchLoader(open_dataset(toy_data).train, (48, 40), batch_size=8, seed=0)
    first, second = np.reshape([batches.get_indices(step) for step in range(3)], (2, 12))
    assert sorted(first) == sorted(second) == list(range(12))
    assert list(first) != list(second)


def test_learning_rate_is_constant_and_then_decays_to_zero():
    sections = {"optimizer": {"learning_rate": 2.0, "decay_share": 0.4}, "train": {"steps": 10}}
    constants = CoarsePhase(TrainConfig.from_config(sections), None, None).constants
    rates = jax.jit(jax.vmap(constants.hyperparameters.learning_rate))(np.arange(11))
    assert rates.tolist() == pytest.approx([2] * 7 + [1.5, 1, 0.5, 0])


def run_generator(phase, photos, indices):
    batch = Batch(photos, photos[..., 0], np.array(indices), np.zeros(len(indices), int))
    arguments = jax.random.key(0), batch, phase.constants.extra, {"generator": phase.base.params}
    return jax.jit(phase._run_generator)(photos, *arguments).sketches


def test_joint_phase_without_refine_keeps_its_losses_and_skips_the_fine_stage(toy_run, monkeypatch):
    monkeypatch.setattr(phases, "refine", None)
    config, model = read_config("smoke"), c2f_jax.load(toy_run)
    config.loss.update(ssim=[(1, 2), (1, 8)], vif=[(1, 0), (1, 3)])
    config.joint.update(steps=1, refine=False, flip=False)
    model = dataclasses.replace(model, generator=dataclasses.replace(model.generator, dropout=0.0))
    phase = phases.JointPhase(
        TrainConfig.from_config(config), model, make_mesh(jax.devices()[:1]), None
    )
    weights = phase.constants.hyperparameters.loss_weights
    assert [weights[name](0) for name in ("ssim", "l1", "vif")] == [8, 100, 3]
    assert (phase._augment_settings.flip, phase._augment_settings.shift) == (0, 8)
    photos = np.zeros((1, *model.size, 3), np.float32)
    np.testing.assert_allclose(run_generator(phase, photos, [0]), model.draft(photos), atol=0.01)


def test_joint_step_excludes_the_exemplars_that_contain_the_pair(toy_run, monkeypatch):
    model, masks = c2f_jax.load(toy_run), []

    def mock_refine(photos, coarse, *_, allowed):
        jax.debug.callback(masks.append, allowed)
        return coarse

    monkeypatch.setattr(phases, "refine", mock_refine)
    config, mesh = TrainConfig.from_config({"joint": {"steps": 1}}), make_mesh(jax.devices()[:1])
    phase = phases.JointPhase(config, model, mesh, ~np.eye(11, dtype=bool))
    photos = np.zeros((2, *model.size, 3), np.float32)
    run_generator(phase, photos, [7, 2])
    jax.effects_barrier()
    assert np.argwhere(~masks[0]).tolist() == [[0, 7], [1, 2]]


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_training_and_the_fine_stage_lower_for_accelerators(toy_run, platform):
    config = read_config("smoke")
    config.train.dtype, config.joint.steps = "bfloat16", 1
    train_config, model = TrainConfig.from_config(config), c2f_jax.load(toy_run)
    model = dataclasses.replace(model, generator=dataclasses.replace(model.generator, cut_out=True))
    mesh = make_mesh(jax.devices()[:1])
    photos = np.zeros((8, *model.size, 3), np.uint8)
    batch = Batch(photos, photos[..., 0], np.arange(8), np.zeros(8, int))
    phase = JointPhase(train_config, model, mesh, ~np.eye(11, dtype=bool))

    def lower_function(function, *arguments):
        return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()

    with traced_for(platform):
        state = jax.eval_shape(
            lambda: phase.init_state(*CoarsePhase(train_config, model, mesh).init_state()[2:4])
        )
        step = lower_function(phase.run_step, state, batch, phase.constants, None)
        fine = lower_function(c2f_jax.refine, photos, photos[..., 0], model.bank)
    assert re.search(r"stablehlo.convolution.*bf16", step)
    products = [line for line in fine.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "bf16" not in fine
