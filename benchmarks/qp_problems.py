"""Seeded problems for the QP layer, as dicts of the arguments of `qp.solve` or `qp.solve_graph`."""

from pathlib import Path

import numpy as np
import skimage

from benchmarks.qp_reference import Problem
from c2f_jax import qp

GRAPH_FORMS = ("scalar", "diagonal", "shared", "full", "shared_coupling", "no_quadratic")


def round_to_float32(problem: Problem) -> Problem:
    """Rounds the coefficients, so that every solver gets the same problem."""
    return {name: x if name == "edges" else np.float32(x) for name, x in problem.items()}


def make_grid_problem(
    shape: tuple[int, int, int],
    *,
    coupling: float = 1,
    option_scale: float = 1,
    rank: int | None = None,
    seed: int = 0,
) -> Problem:
    """Returns a sum of squares with a random linear term, for weights of this `shape`.

    Each cell and each pair of neighbours adds `rank` squares, so a low rank makes Q singular.
    `coupling` multiplies the pairs' terms, and `option_scale` the first option's data.
    """
    rng = np.random.default_rng(seed)
    rank = 2 * shape[2] if rank is None else rank
    data = rng.normal(size=(5, *shape[:2], rank, shape[2]))
    data[..., 0] *= option_scale
    data[1:] *= np.sqrt(coupling)
    unary, east, west, south, north = data / np.sqrt(max(rank, 1))
    east[:, -1] = west[:, 0] = south[-1] = north[0] = 0
    problem = {
        "own": sum(x.mT @ x for x in (unary, east, west, south, north)),
        "right": -east[:, :-1].mT @ west[:, 1:],
        "below": -south[:-1].mT @ north[1:],
        "linear": 2 * rng.normal(size=shape),
    }
    return round_to_float32(problem)


def make_irregular_edges(node_count: int, seed: int = 0) -> np.ndarray:
    """Returns edges with a triangle, a hub, a repeated edge, a self-loop and an isolated node."""
    last = node_count - 1  # the isolated node
    chain = [(n, n + 1) for n in range(last - 1)]
    hub = [(n, 0) for n in range(2, last, 2)]
    random = np.random.default_rng(seed).integers(0, last, (node_count // 2, 2))
    return np.concatenate([chain, hub, [(1, 2), (2, 1), (3, 3)], random])


def make_graph_problem(
    form: str,
    shape: tuple[int, int],
    *,
    coupling: float = 1,
    option_scale: float = 1,
    seed: int = 0,
) -> Problem:
    """Returns a strictly convex problem on irregular edges. `form` is one of `GRAPH_FORMS`.

    `coupling` multiplies the edges' terms, and `option_scale` the first option's data.
    """
    rng, (node_count, option_count) = np.random.default_rng(seed), shape
    edges = make_irregular_edges(node_count, seed)
    strengths = coupling * rng.uniform(0.1, 1, len(edges))
    scales = np.r_[option_scale, np.ones(option_count - 1)]
    data = rng.normal(size=(node_count, 2 * option_count, option_count)) / np.sqrt(2 * option_count)
    data *= scales
    problem = {"linear": rng.normal(size=shape), "edges": edges}

    def sum_at_nodes(ends: np.ndarray) -> np.ndarray:
        total = np.zeros((node_count, *ends.shape[2:]))
        np.add.at(total, edges.T, ends)
        return total

    if form == "no_quadratic":  # Only the hub and the isolated node have a curvature of their own.
        anchors = np.isin(np.arange(node_count), (0, node_count - 1))
        problem |= {"quadratic": anchors[:, None] * scales**2, "smoothness": strengths}
    elif form == "scalar":  # Half of the edges repel: they add |w[s] + w[t]|^2.
        signs = rng.choice([-1, 1], len(edges))
        quadratic = rng.uniform(0.5, 2, node_count) + sum_at_nodes(np.stack([strengths] * 2))
        problem |= {"quadratic": quadratic, "coupling": signs * strengths}
        problem["linear"] *= scales
    elif form == "diagonal":
        diagonals = strengths[:, None] * rng.uniform(0.5, 1, (len(edges), option_count)) * scales**2
        quadratic = np.square(data).sum(1) + sum_at_nodes(np.stack([diagonals] * 2))
        problem |= {"quadratic": quadratic, "coupling": -diagonals}
    elif form == "shared":  # Unmixing: the options' data are positive, and so correlated.
        data = abs(data[:1])
        targets = rng.dirichlet(np.ones(option_count), node_count) / scales @ data[0].T
        problem["linear"] = -2 * (targets + 0.05 * rng.normal(size=targets.shape)) @ data[0]
        problem |= {"quadratic": data.mT @ data, "smoothness": strengths}
    elif form == "shared_coupling":
        block = rng.normal(size=(1, option_count, option_count))
        block *= coupling / np.linalg.norm(block[0], 2)
        degrees = sum_at_nodes(np.ones((2, len(edges), 1)))
        problem |= {"quadratic": (1 + coupling * degrees) * scales**2, "smoothness": strengths}
        problem["coupling"] = block * scales * scales[:, None]
    else:
        ends = rng.normal(size=(2, len(edges), option_count, option_count)) * scales
        ends *= np.sqrt(strengths / option_count)[:, None, None]
        problem |= {"quadratic": data.mT @ data + sum_at_nodes(ends.mT @ ends)}
        problem |= {"coupling": -ends[0].mT @ ends[1], "smoothness": strengths}
    return round_to_float32(problem)


def make_labeling_problem(side: int, option_count: int, strength: float, seed: int = 0) -> Problem:
    """Returns |w - scores|^2 for noisy class scores on a photo, smoothed except at its edges."""
    rng = np.random.default_rng(seed)
    photo = skimage.transform.resize(skimage.data.astronaut(), (side, side)).reshape(-1, 3)
    edges = qp.make_grid_edges((side, side))
    class_colors = photo[rng.choice(len(photo), option_count, replace=False)]
    logits = -20 * np.square(photo[:, None] - class_colors).sum(-1)
    scores = np.eye(option_count)[logits.argmax(1)] + rng.normal(0, 0.5, logits.shape)
    similarity = np.exp(-np.square(photo[edges[:, 0]] - photo[edges[:, 1]]).sum(1) / 0.02)
    problem = {"linear": -2 * scores, "edges": edges, "quadratic": 1}
    return round_to_float32(problem | {"smoothness": strength * similarity})


def make_unmixing_problem(path: Path, strength: float, side: int = 100) -> Problem:
    """Returns the unmixing of the top left corner of the Jasper Ridge scene at `path`."""
    with np.load(path) as data:
        cube, endmembers = data["cube"][:side, :side] / 5000, np.float64(data["endmembers"])
    problem = {
        "linear": -2 * cube.reshape(side * side, -1) @ endmembers.T,
        "edges": qp.make_grid_edges((side, side)),
        "quadratic": (endmembers @ endmembers.T)[None],
        "smoothness": strength,
    }
    return round_to_float32(problem)


def perturb_problem(problem: Problem, seed: int = 0) -> Problem:
    """Multiplies each entry of `linear` and `smoothness` by a random factor from 0.99 to 1.01."""
    rng = np.random.default_rng(seed)
    changes = {name: problem[name] for name in ("linear", "smoothness")}
    changes = {name: x * rng.uniform(0.99, 1.01, np.shape(x)) for name, x in changes.items()}
    return round_to_float32(problem | changes)


def convert_to_grid(problem: Problem, side: int) -> Problem:
    """Writes a smoothing problem on `make_grid_edges((side, side))` with the blocks of `solve`."""
    edges, (node_count, option_count) = problem["edges"], problem["linear"].shape
    smoothness, identity = np.broadcast_to(problem["smoothness"], len(edges)), np.eye(option_count)
    degrees = np.bincount(edges.ravel(), smoothness.repeat(2), node_count)
    own = problem["quadratic"] * (1 if np.ndim(problem["quadratic"]) else identity)
    below, right = np.split(-smoothness[:, None, None] * identity, 2)
    grid = {
        "own": (own + degrees[:, None, None] * identity).reshape(side, side, *identity.shape),
        "right": right.reshape(side, side - 1, *identity.shape),
        "below": below.reshape(side - 1, side, *identity.shape),
        "linear": problem["linear"].reshape(side, side, -1),
    }
    return round_to_float32(grid)
