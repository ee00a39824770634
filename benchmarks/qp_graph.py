"""How `qp.solve_graph` scales with the coupling and the edges, its warm start, and MNIST's graph.

python -m benchmarks.qp_graph [--mnist=mnist_knn.npz] [--draws=20]
"""

import functools
import resource
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

from benchmarks import qp_problems
from benchmarks.timing import describe_hardware, format_peak_memory
from c2f_jax import qp
from examples.label_propagation import propagate_labels


def report_mnist(path: Path, draw_count: int) -> None:
    """Prints the accuracy from one label per class, and the process's peak memory."""
    graph, accuracies, start = dict(np.load(path)), [], time.process_time()
    for seed in range(draw_count):
        accuracies.append([np.mean(x == graph["labels"]) for x in propagate_labels(graph, seed)])
        print(f"  draw {seed}: {accuracies[-1][0]:.1%}, {accuracies[-1][-1]:.1%}", flush=True)
    mean, deviation = np.mean(accuracies, 0), np.std(accuracies, 0)
    print(
        f"MNIST, {draw_count} draws: {mean[0]:.2%} (sd {deviation[0]:.2%}) after one solve, "
        f"{mean[-1]:.2%} (sd {deviation[-1]:.2%}) after {len(mean)}; "
        f"{(time.process_time() - start) / draw_count:.0f} CPU seconds a draw, "
        f"{format_peak_memory(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)}"
    )


def report_steps() -> None:
    """Prints the steps from a cold start, and from a warm one after a change of up to 1%."""
    for strength in (1, 10, 100, 1000):
        problem = qp_problems.make_labeling_problem(64, 21, strength)
        solve = functools.partial(qp.solve_graph_in_detail, **qp_problems.perturb_problem(problem))
        cold, warm = solve().iterations, solve(initial_weights=qp.solve_graph(**problem)).iterations
        print(f"labels at strength {strength}: {cold} steps cold, {warm} warm ({warm / cold:.2f})")


def report_edge_scaling(node_count: int = 10_000) -> None:
    """Prints the compiled solver's memory and its time per step, on random graphs."""
    rng = np.random.default_rng(0)
    linear = rng.normal(size=(node_count, 10)).astype(np.float32)
    for edge_count in (5 * node_count, 50 * node_count):
        edges = rng.integers(node_count, size=(edge_count, 2), dtype=np.int32)
        arrays = {
            "linear": linear,
            "edges": edges,
            "smoothness": rng.random(edge_count, np.float32),
        }
        solve = functools.partial(qp.solve_graph_in_detail, quadratic=1, tolerance=1e-5)
        compiled = jax.jit(solve).lower(**arrays).compile()
        memory, start = compiled.memory_analysis(), time.process_time()
        assert memory is not None
        step_count = sum(int(compiled(**arrays).iterations) for _ in range(3))
        print(
            f"{edge_count} edges: {1e3 * (time.process_time() - start) / step_count:.1f} CPU ms a "
            f"step, {(memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e6:.0f} MB"
        )


def main(_: Sequence[str]) -> None:
    """Prints all figures. MNIST is first, so that the peak memory is its own."""
    print(describe_hardware())
    if flags.FLAGS.mnist:
        report_mnist(Path(flags.FLAGS.mnist), flags.FLAGS.draws)
    report_steps()
    report_edge_scaling()


if __name__ == "__main__":
    flags.DEFINE_string("mnist", None, "MNIST's nearest-neighbour graph, as an .npz file.")
    flags.DEFINE_integer("draws", 20, "How many times to draw one label per class.")
    app.run(main)
