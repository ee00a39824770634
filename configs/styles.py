"""The bundled model's second stage: four styles from CUFS and FS2K. It needs the `lpips` extra."""

from ml_collections import ConfigDict

from c2f_jax.training.config import read_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = read_config("finetune")
    config.data.update(paper=0.975, repeats=2)
    config.augment.update(shift=3, grey=0.08, skin=0.15, light=0.2, degrade=0.1)
    config.generator.sees_background = True
    config.loss.update(adversarial=0.8, l1=3.0, ssim=5.0, texture=20.0, perceptual=30.0)
    config.loss.scoot = [(0.1, 0), (0.6, 1), (0.8, 4)]
    config.optimizer.update(learning_rate=5e-4, decay_share=0.8, average=0.998)
    config.train.update(steps=8000, batch_size=2, keep="last", checkpoint_every=1000)
    config.bank.update(people=8, likeness=0.84, backdrops=False)
    config.fine.blank = config.data.paper
    return config
