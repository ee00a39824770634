"""The bundled model's first stage: the pencil style, from CUFS. It needs the `lpips` extra."""

from ml_collections import ConfigDict

from c2f_jax.training.config import default_config


def get_config() -> ConfigDict:
    """Returns the preset."""
    config = default_config()
    config.augment.update(warp=0.3, grey=0.1, background=0.2, skin=0.15, light=0.25, degrade=0.15)
    config.generator.update(architecture="residual", width=32, max_width=128, depth=5, cut_out=True)
    config.discriminator.update(sees="features", width=48, depth=4)
    config.loss.update(adversarial=1.2, l1=2.0, texture=20.0, perceptual=12.0, perceptual_crop=96)
    config.loss.update(ssim=[(1, 2), (1, 8)], vif=[(1, 0), (1, 30)])
    # Scoot does not distinguish grey paper from white, so the other losses fix the tones first.
    config.loss.scoot = [(0.5, 0), (0.5, 1), (1, 1), (1, 4)]
    config.optimizer.update(name="muon", learning_rate=5e-4, discriminator_gain=3.0)
    config.optimizer.update(beta1=0.8, beta2=0.99, decay_share=0.7)
    config.train.update(steps=10_000, batch_size=2, dtype="bfloat16")
    config.train.update(keep="last", checkpoint_every=1000)
    config.joint.update(steps=2000, flip=False, learn_bank=True)
    config.bank.update(people=8, likeness=0.87)
    config.fine.keep = 0.75
    return config
