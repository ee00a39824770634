"""A compact generator and the paper's fine stage: about 10 minutes on one core."""

from ml_collections import ConfigDict

from c2f_jax.training.config import default_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = default_config()
    config.generator.update(width=24, max_width=192, depth=5, dropout=0.2)
    config.discriminator.width = 16
    config.loss.adversarial = 0.5
    config.optimizer.learning_rate = 6e-4
    config.train.update(steps=9000, checkpoint_every=1000)
    return config
