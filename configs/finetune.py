"""Fine-tuning on your own pairs: 10 to 20 minutes on a CPU. It needs the `lpips` extra."""

from ml_collections import ConfigDict

from c2f_jax.training.config import default_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = default_config()
    config.augment.update(shift=2, flip=0.0, grey=0.1)
    config.generator.cut_out = True
    config.discriminator.update(sees="features", width=48, depth=4)
    config.loss.update(adversarial=1.0, l1=6.0, ssim=10.0, texture=20.0, scoot=1.0)
    config.loss.update(perceptual=24.0, perceptual_crop=128)
    config.optimizer.update(name="muon", learning_rate=7e-4, discriminator_gain=3.0)
    config.optimizer.update(beta1=0.8, beta2=0.99, decay_share=0.7, average=0.99)
    config.train.update(init="bundled", steps=1500, dtype="bfloat16", checkpoint_every=300)
    config.fine.keep = 0.9
    return config
