"""A differentiable quadratic program on a graph of simplices. It knows nothing of images.

Axis names:

    N, E  nodes and edges of a graph       K     options: the weights in a node
    I, J  rows and columns of a grid       T, n  tiles of nodes, and nodes in a tile (private)

The jaxopt solver is `c2f_jax.qp.solvers.SimplexADMM`.
"""

from c2f_jax.qp.graph import make_grid_edges
from c2f_jax.qp.grid import Quadratic
from c2f_jax.qp.layer import solve, solve_graph, solve_graph_in_detail, solve_in_detail
from c2f_jax.qp.problem import ConvergenceWarning, Options, Solution

__all__ = [
    "ConvergenceWarning",
    "Options",
    "Quadratic",
    "Solution",
    "make_grid_edges",
    "solve",
    "solve_graph",
    "solve_graph_in_detail",
    "solve_in_detail",
]
