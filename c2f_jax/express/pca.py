"""Two-sided 2DPCA. Faces are floats in [0, 1] or uint8."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, Shaped

from c2f_jax.errors import require
from c2f_jax.image.conversion import as_float


class Basis(NamedTuple):
    """The first d eigenvectors of the scatter between rows, and of that between columns."""

    rows: Float[Array, "H d"]
    columns: Float[Array, "W d"]


def fit_basis(batches: Iterable[Shaped[ArrayLike, "B H W"]], d: int) -> Basis:
    """Fits 2DPCA to the mean-centred faces in `batches`, with one batch in memory at a time."""
    origin, count, sums = None, 0, [np.zeros(())] * 3
    for batch in map(np.asarray, batches):
        # Moments about one face, rather than about 0, avoid cancellation when they are centred.
        origin = batch[0] if origin is None else origin
        moments = _compute_moments(batch, origin)
        sums = [total + np.asarray(x, np.float64) for total, x in zip(sums, moments, strict=True)]
        count += len(batch)
    require(count > 0, "the gallery is empty; expected at least one face.")
    rows, columns, total = sums
    require(1 <= d <= min(total.shape), f"expected d in [1, {min(total.shape)}]; got {d}.")
    scatters = rows - total @ total.T / count, columns - total.T @ total / count
    eigenvectors = (np.linalg.eigh(scatter).eigenvectors[:, ::-1] for scatter in scatters)
    return Basis(*(jnp.asarray(vectors[:, :d], jnp.float32) for vectors in eigenvectors))


@jax.jit
def project_faces(faces: Shaped[ArrayLike, "*B H W"], basis: Basis) -> Float[Array, "*B features"]:
    """Returns the top left triangle of `basis.rows.T @ face @ basis.columns`: d(d+1)/2 values."""
    projected = jnp.matmul(as_float(faces), basis.columns, precision="highest")
    spectrum = jnp.einsum("...hc,hr->...rc", projected, basis.rows, precision="highest")
    return spectrum[(..., *make_triangle_indices(basis.rows.shape[1]))]


def make_triangle_indices(d: int) -> Int[np.ndarray, "2 features"]:
    """Returns rows and columns in the paper's order: (0, 0), (1, 0), (0, 1), (2, 0) and so on."""
    diagonal, column = np.tril_indices(d)
    return np.stack([diagonal - column, column])


@jax.jit
def _compute_moments(faces: Array, origin: Array) -> tuple[Array, Array, Array]:
    faces = as_float(faces) - as_float(origin)
    return (
        jnp.einsum("bhw,bgw->hg", faces, faces, precision="highest"),
        jnp.einsum("bhw,bhv->wv", faces, faces, precision="highest"),
        faces.sum(0),
    )
