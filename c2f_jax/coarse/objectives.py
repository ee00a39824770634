"""The table of GAN objectives, and the R1 penalty.

An objective maps the logits of the real and the generated sketches to the discriminator's loss and
the generator's. As in pix2pix, the discriminator's loss is the mean of its two terms.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Scalar = Float[Array, ""]
Objective = Callable[..., tuple[Any, Any]]


def compute_logistic_losses(real_logits: Array, fake_logits: Array) -> tuple[Scalar, Scalar]:
    """Eq. 2. The generator's -log D has the fixed point of log(1 - D), and does not saturate."""
    real, fake = jax.nn.softplus(-real_logits), jax.nn.softplus(fake_logits)
    return (real.mean() + fake.mean()) / 2, jax.nn.softplus(-fake_logits).mean()


def compute_hinge_losses(real_logits: Array, fake_logits: Array) -> tuple[Scalar, Scalar]:
    """The hinge objective of Lim and Ye (2017), with a margin of 1."""
    real, fake = jax.nn.relu(1 - real_logits), jax.nn.relu(1 + fake_logits)
    return (real.mean() + fake.mean()) / 2, -fake_logits.mean()


def compute_least_squares_losses(real_logits: Array, fake_logits: Array) -> tuple[Scalar, Scalar]:
    """LSGAN (Mao et al. 2017), with the labels 1 for real and 0 for generated."""
    real, fake = jnp.square(real_logits - 1), jnp.square(fake_logits)
    return (real.mean() + fake.mean()) / 2, jnp.square(fake_logits - 1).mean()


GAN_OBJECTIVES: dict[str, Objective] = {
    "logistic": compute_logistic_losses,
    "hinge": compute_hinge_losses,
    "least_squares": compute_least_squares_losses,
}


def compute_r1_penalty(
    discriminate: Callable[[Array], Array], real: Float[Array, "B ..."]
) -> Scalar:
    """Returns the batch mean of |dD/dx|^2 / 2 at the `real` sketches (Mescheder et al. 2018).

    D(x) is the mean of an image's logits, so the penalty does not grow with the number of patches.
    """
    gradient = jax.grad(lambda x: len(x) * discriminate(x).mean())(real)
    return jnp.square(gradient).sum() / (2 * len(real))
