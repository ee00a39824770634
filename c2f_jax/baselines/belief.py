"""Selecting one candidate for each patch by belief propagation (Wang and Tang 2009)."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from c2f_jax.qp import Quadratic

_ITERATION_COUNT = 24
_DAMPING = 0.5


def compute_beliefs(energy: Quadratic) -> Float[Array, "I J K"]:
    """Returns min-sum beliefs: the approximate minimum `energy` if a patch takes a candidate.

    With all of each patch's weight on one candidate, Eq. 9 is a pairwise Markov random field. Its
    unary costs are the diagonals of Q's diagonal blocks, and its pairwise costs twice the other
    blocks. The beliefs are exact, up to a constant, on a single row or column of patches.
    """
    rows, columns, count, _ = energy.own.shape
    unary = jnp.diagonal(energy.own, 0, 2, 3) + (0 if energy.linear is None else energy.linear)
    unary = unary.reshape(-1, count).T
    # Each direction's costs as [sender's candidate, receiver's, sender], and the index offset.
    directions = []
    for blocks, offset in ((energy.right, 1), (energy.below, columns)):
        padding = ((0, rows - blocks.shape[0]), (0, columns - blocks.shape[1]), (0, 0), (0, 0))
        costs = 2 * jnp.pad(blocks, padding).reshape(-1, count, count).transpose(1, 2, 0)
        directions += [(costs, offset), (jnp.roll(costs.swapaxes(0, 1), offset, axis=2), -offset)]

    def pass_messages(_: Array, received: Float[Array, "4 K N"]) -> Array:
        belief, sent = sum(received, unary), []
        for index, (costs, offset) in enumerate(directions):
            # Excludes the receiver's message, which has the opposite direction, index ^ 1.
            message = functools.reduce(jnp.minimum, (belief - received[index ^ 1])[:, None] + costs)
            sent.append(jnp.roll(message - message.min(0), offset, axis=1))
        return received + _DAMPING * (jnp.stack(sent) - received)

    initial = jnp.zeros((4, *unary.shape), unary.dtype)
    received = jax.lax.fori_loop(0, _ITERATION_COUNT, pass_messages, initial)
    return (unary + received.sum(0)).T.reshape(rows, columns, count)
