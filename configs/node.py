"""The paper's system for several GPUs or a TPU slice: a large batch, in bfloat16."""

from ml_collections import ConfigDict

from c2f_jax.training.config import read_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = read_config("paper")
    config.train.update(batch_size=32, dtype="bfloat16", steps=4000, checkpoint_every=500)
    config.optimizer.update(learning_rate=4e-4, average=0.995)
    return config
