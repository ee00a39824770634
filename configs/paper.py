"""The paper's system: the full pix2pix, and its fine stage in colour. Meant for a GPU."""

from ml_collections import ConfigDict

from c2f_jax.training.config import default_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = default_config()
    config.train.steps = 20_000
    config.train.keep = "last"
    config.bank.colour = True
    return config
