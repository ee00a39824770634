"""Colour photos from sketches, through both stages. It needs the `lpips` extra."""

from ml_collections import ConfigDict

from c2f_jax.training.config import read_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = read_config("finetune")
    config.data.update(reverse=True, targets="colour")
    config.augment.update(shift=4, flip=0.5, grey=0.0)
    config.generator.cut_out = False
    config.loss.update(adversarial=0.3, l1=15.0, ssim=10.0, texture=10.0, scoot=0.0)
    config.loss.update(perceptual=30.0, perceptual_crop=128)
    config.optimizer.update(learning_rate=1e-3)
    config.train.update(steps=2600, checkpoint_every=650)
    config.fine.update(keep=0.7, tolerance=1e-3)  # The solver's error is scaled by 1 - keep.
    return config
