"""The FCN method of the paper's Table 1: a plain convolutional stack trained on squared error."""

from ml_collections import ConfigDict

from c2f_jax.training.config import default_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = default_config()
    config.generator.update(architecture="fcn", width=16, depth=6)
    config.loss.update(adversarial=0.0, l1=0.0, l2=1.0)
    config.optimizer.update(learning_rate=1e-3, beta1=0.9)
    config.train.update(steps=800, checkpoint_every=400)
    return config
