"""The QP layer's default settings beside Moreau, C OSQP and MPAX, at equal accuracy.

python -m benchmarks.qp [--jasper=jasper_ridge.npz] [--data=CUFS/cuhk] [--peers=osqp]

Each peer gets the loosest tolerance at which it is accurate. All solvers run on one core, and
times are CPU seconds. A peer is stopped at `--time_limit`, and its ratio is then a lower bound.
"""

import functools
import importlib.util
import multiprocessing
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

import c2f_jax
from benchmarks import fine, qp_problems, qp_reference
from benchmarks.qp_accuracy import MAX_GRADIENT_ERROR, MAX_WEIGHT_ERROR, solve_problem
from benchmarks.qp_peers import PEERS, measure_cpu_time
from benchmarks.qp_reference import Problem
from benchmarks.timing import describe_hardware
from c2f_jax.allocator import keep_freed_memory
from c2f_jax.data.dataset import open_dataset
from c2f_jax.fine.patches import Guide
from c2f_jax.fine.problem import Problem as PatchProblem


class Case(NamedTuple):
    """A problem and its exact solution."""

    problem: Problem
    options: dict[str, Any]  # `scale` and `tolerance` for the fine stage, and otherwise empty
    cotangent: np.ndarray
    weights: np.ndarray
    gradient: np.ndarray  # for `linear`

    def measure_error(self, weights: np.ndarray) -> float:
        """Returns the error of `weights`, as a fraction of the error that is allowed."""
        error = np.reshape(weights, self.weights.shape) - self.weights
        if not self.options:
            return abs(error).max() / MAX_WEIGHT_ERROR
        energies = np.einsum("ijk,ijkl,ijl->ij", error, self.problem["own"], error)
        return (energies / self.options["scale"]).max() / self.options["tolerance"]

    def measure_gradient_error(self, gradient: np.ndarray) -> float:
        """Returns the relative error of the gradient for `linear`."""
        error = np.reshape(gradient, self.gradient.shape) - self.gradient
        return float(np.linalg.norm(error) / np.linalg.norm(self.gradient))


class Result(NamedTuple):
    """One solver on one case."""

    seconds: float
    error: float
    details: str
    gradient_seconds: float | None = None  # for the solution and all gradients
    gradient_error: float | None = None


def prepare_case(problem: Problem, **options: Any) -> Case:
    """Solves `problem` exactly."""
    cotangent = np.random.default_rng(0).normal(size=problem["linear"].shape)
    if options:  # A loss on the mixtures, since similar candidates are interchangeable.
        cotangent = np.einsum("ijkl,ijl->ijk", problem["own"], cotangent)
    with jax.enable_x64():
        exact = {name: x if name == "edges" else np.float64(x) for name, x in problem.items()}
        guess = np.asarray(solve_problem(exact, tolerance=1e-7, check_convexity=False).weights)
    weights, gradients = qp_reference.solve_exactly(problem, guess, cotangent)
    return Case(problem, options, cotangent, weights, gradients["linear"])


def prepare_fine_case(directory: Path) -> Case:
    """Returns the fine stage's QP for the central 100x100 pixels of a CUHK test face."""
    case, settings = fine.Case(batch_size=1), c2f_jax.FineSettings()
    images = fine.load_inputs(open_dataset(directory), case, c2f_jax.load())
    photo, coarse, photos, sketches = (jnp.asarray(x[:, 75:175, 50:150]) for x in images)
    bank = c2f_jax.Bank.from_images(photos, sketches)
    candidates = c2f_jax.refine_in_detail(photo[0], coarse[0, ..., 0], bank).candidates
    guides = {"photo": Guide(photo[0], photos), "sketch": Guide(coarse[0], sketches)}
    terms, grid = tuple(c2f_jax.paper_terms(settings)), c2f_jax.grid_for(bank, settings)
    patch_problem = PatchProblem(guides, candidates, terms, settings, grid, tuple(guides))
    quadratic, scale = jax.device_get(jax.jit(PatchProblem.build_quadratic)(patch_problem))
    problem = quadratic._replace(linear=0 * quadratic.own[..., 0])._asdict()
    return prepare_case(problem, scale=scale, tolerance=settings.tolerance, check_convexity=False)


def measure_layer(case: Case) -> Result:
    """Times the compiled layer. Its edges are a constant, as they are in a model."""
    coefficients = jax.device_put({k: x for k, x in case.problem.items() if k != "edges"})

    def compute_loss(coefficients: Problem) -> tuple[jax.Array, c2f_jax.qp.Solution]:
        solution = solve_problem(case.problem | coefficients, **case.options)
        return (case.cotangent * solution.weights).sum(), solution

    def time_compiled(function: Callable[..., Any]) -> tuple[float, Any]:
        call = functools.partial(jax.jit(function).lower(coefficients).compile(), coefficients)
        return statistics.median(measure_cpu_time(call)[0] for _ in range(5)), call()

    seconds, (_, solution) = time_compiled(compute_loss)
    gradient_seconds, (gradients, _) = time_compiled(jax.grad(compute_loss, has_aux=True))
    error, details = case.measure_error(solution.weights), f"{solution.iterations} steps"
    gradient_error = case.measure_gradient_error(gradients["linear"])
    return Result(seconds, error, details, gradient_seconds, gradient_error)


def measure_peer(name: str, case: Case, limit: float) -> Result:
    """Times a peer at its first accurate tolerance, or else at its last."""
    keep_freed_memory()
    hessian = 2 * qp_reference.build_matrix(case.problem)
    for attempt in PEERS[name](hessian, case.problem["linear"], limit):
        if (error := case.measure_error(attempt.weights)) <= 1:
            break
    result = Result(attempt.seconds, error, f"tolerance {attempt.tolerance:.0e}")
    if attempt.compute_gradient is None:
        return result
    seconds, gradient = measure_cpu_time(
        functools.partial(attempt.compute_gradient, case.cotangent)
    )
    return Result(*result[:3], seconds, case.measure_gradient_error(gradient))


def format_result(result: Result, baseline: Result) -> str:
    """Describes `result`, with its ratios to `baseline`."""
    text = (
        f"{result.seconds:7.3f} s {result.seconds / baseline.seconds:5.0f}x  "
        f"({result.details}, {result.error:.2f} of the allowed error)"
    )
    if result.gradient_seconds and baseline.gradient_seconds:
        text += (
            f"; with gradients {result.gradient_seconds:.3f} s, "
            f"{result.gradient_seconds / baseline.gradient_seconds:.0f}x "
            f"({result.gradient_error:.2%} off)"
        )
    return text


def compare_solvers(name: str, case: Case, peers: Sequence[str], limit: float) -> bool:
    """Prints one case's figures. Returns whether the layer was accurate."""
    layer = measure_layer(case)
    print(f"{name}\n  layer   {format_result(layer, layer)}", flush=True)
    for peer in peers:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                text = format_result(pool.submit(measure_peer, peer, case, limit).result(), layer)
            except BrokenProcessPool:
                text = f"over {limit:g} s, over {limit / layer.seconds:.0f}x"
                if peer == "moreau" and layer.gradient_seconds:
                    text += f"; with gradients over {limit / layer.gradient_seconds:.0f}x"
        print(f"  {peer:<8}{text}", flush=True)
    return layer.error <= 1 and (layer.gradient_error or 0) <= MAX_GRADIENT_ERROR


def main(_: Sequence[str]) -> int:
    """Runs the cases that there is data for. Fails if the layer is not accurate."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    keep_freed_memory()
    print(describe_hardware())
    peers = [name for name in flags.FLAGS.peers if importlib.util.find_spec(name)]
    if missing := set(flags.FLAGS.peers) - set(peers):
        print(f"not installed, and skipped: {', '.join(sorted(missing))}")
    cases: dict[str, Callable[[], Case]] = {
        "labels-1": lambda: prepare_case(qp_problems.make_labeling_problem(64, 21, 1)),
        "labels-100": lambda: prepare_case(qp_problems.make_labeling_problem(64, 21, 100)),
    }
    if jasper := flags.FLAGS.jasper:
        cases["jasper"] = lambda: prepare_case(qp_problems.make_unmixing_problem(jasper, 100))
    if directory := flags.FLAGS.data:
        cases["fine"] = lambda: prepare_fine_case(Path(directory))
    names = [name for name in cases if name in (flags.FLAGS.cases or cases)]
    passed = [compare_solvers(name, cases[name](), peers, flags.FLAGS.time_limit) for name in names]
    return int(not all(passed))


if __name__ == "__main__":
    flags.DEFINE_string("jasper", None, "The Jasper Ridge scene, as an .npz file.")
    flags.DEFINE_string("data", None, "CUHK's directory, for the fine stage's problem.")
    flags.DEFINE_list("cases", None, "Any of labels-1, labels-100, jasper and fine.")
    flags.DEFINE_list("peers", ",".join(PEERS), f"Any of {', '.join(PEERS)}.")
    flags.DEFINE_float("time_limit", 30, "CPU seconds after which a peer is stopped.")
    app.run(main)
