"""Tiny networks and a few steps: tests an installation in seconds. The model is useless."""

from ml_collections import ConfigDict

from c2f_jax.training.config import default_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = default_config()
    config.generator.update(width=8, depth=3)
    config.discriminator.update(width=8, depth=2)
    config.optimizer.learning_rate = 3e-3
    config.train.update(steps=40, log_every=10, checkpoint_every=20)
    config.bank.limit = 16
    return config
