"""The style transfer network of `sketch --like`. It needs the `lpips` extra."""

from ml_collections import ConfigDict

from c2f_jax.training.config import read_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = read_config("finetune")
    config.data.update(paper=0.975, repeats=2)
    config.episodes.update(drawings=4, side=96)
    config.loss.update(adversarial=0.8, l1=2.0, ssim=1.0, perceptual=30.0, perceptual_crop=0)
    config.loss.scoot = [(0.05, 0), (0.3, 4)]
    config.optimizer.update(learning_rate=7e-4, decay_share=0.8, average=0.997)
    config.train.update(steps=9500, keep="last", checkpoint_every=2000)
    return config
