"""The training loop: steps, validation and checkpoints."""

import contextlib
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
import tqdm
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from c2f_jax.errors import require
from c2f_jax.image.conversion import as_grey, tile_images
from c2f_jax.inference.model import Model
from c2f_jax.io.files import parse_local_path
from c2f_jax.metrics.lpips import load_lpips
from c2f_jax.metrics.suite import METRICS, score
from c2f_jax.runtime.hosts import all_reduce_any, propagate_errors
from c2f_jax.runtime.sharding import make_batch_sharding, make_replicated_sharding, replicate_tree
from c2f_jax.training.batches import BatchLoader
from c2f_jax.training.checkpoints import Checkpoints
from c2f_jax.training.compilation import compile_step
from c2f_jax.training.config import TrainConfig
from c2f_jax.training.gan import GanState
from c2f_jax.training.logs import Logs
from c2f_jax.training.model_store import ModelStore
from c2f_jax.training.phases import CoarsePhase
from c2f_jax.training.validation import MAX_LOGGED_IMAGES, Validator

_STOP_POLL_INTERVAL = 10  # Steps between polls for SIGTERM, each of which blocks all processes.
_SELECTION_METRIC = "fsim"  # SSIM would select the blurriest checkpoint.


class TrainLoop:
    """One process's loop. `check_lease` raises if another job has taken over `workdir`."""

    def __init__(
        self,
        config: TrainConfig,
        batches: BatchLoader,
        validator: Validator,
        mesh: Mesh,
        workdir: Path,
        store: ModelStore,
        check_lease: Callable[[], None],
    ) -> None:
        self._config, self._batches, self._validator, self._mesh = config, batches, validator, mesh
        self._workdir, self._store, self._check_lease = workdir, store, check_lease
        self._keeps_best = config.train.keep == "best" and validator.split == "validation"
        size = validator.photos.shape[1:3]
        self._metrics = [m for m in METRICS if m.name in ("ssim", "fsim") and m.supports_size(size)]
        self._lpips_weights = None
        if any("perceptual" in losses for losses in config.get_phase_losses()):
            directory = config.loss.perceptual_weights
            weights = load_lpips(parse_local_path(directory) if directory else None)
            self._lpips_weights = jax.tree.map(lambda x: x.astype(config.train.dtype), weights)

    def run_phase(self, phase: CoarsePhase, *weights: Any) -> GanState:
        """Runs the remaining steps of `phase`, and returns its last state.

        Args:
            phase: The phase to start or resume.
            *weights: The arguments of `phase.init_state`. If the phase has a checkpoint, only
                their shapes are used.
        """
        settings, replicated = self._config.train, make_replicated_sharding(self._mesh)
        checkpoints, best_params = Checkpoints(self._workdir / "checkpoints" / phase.name), None

        def update_model(step: int, params: Any) -> None:
            best_score = checkpoints.best_score if best_params else None
            model = phase.make_model(best_params or params)
            self._store.update_model(model, phase.name, step, best_score)

        if checkpoints.steps:
            template = jax.eval_shape(phase.init_state, *weights)
            state = checkpoints.restore_latest(template)
            if self._keeps_best:
                best_params = checkpoints.restore_best_params(template)
            self._store.fill_unknown_score(lambda model: self._validate_model(model, phase.method))
            # The run may have been killed between writing its checkpoint and its model.
            update_model(checkpoints.steps[0], state.averaged)
            state = replicate_tree(state, self._mesh)
        else:
            init_state = jax.jit(phase.init_state, out_shardings=replicated)
            state = init_state(*replicate_tree(weights, self._mesh))
        steps = phase.steps[int(state.step) :]
        if steps and steps != phase.steps:
            print(f"Resuming {self._workdir} at step {steps.start}.", file=sys.stderr)
        run_step = compile_step(phase.run_step, replicated)
        constants = replicate_tree((phase.constants, self._lpips_weights), self._mesh)
        booleans = replicate_tree((np.False_, np.True_), self._mesh)  # to transfer nothing per step
        batches = self._batches.stream_batches(steps, make_batch_sharding(self._mesh))

        logs = Logs(self._workdir / "logs", steps, self._config)
        with logs, _catch_sigterm() as sigterm:
            for step, batch in enumerate(batches, steps.start + 1):
                validates = step % settings.checkpoint_every == 0 or step == steps.stop
                is_logged = validates or step % settings.log_every == 0
                state, metrics = run_step(state, batch, *constants, booleans[is_logged])
                logs.count_step(step, metrics)
                polls = jax.process_count() == 1 or step % _STOP_POLL_INTERVAL == 0 or validates
                stops = polls and all_reduce_any(sigterm.is_set())
                if is_logged or stops:
                    groups = jax.tree.map(float, jax.device_get(metrics))._asdict()
                    _check_finite(groups["loss"], step)
                    logs.log_metrics(step, groups if is_logged else {"loss": groups["loss"]})
                if validates or stops:
                    params, fsim = _check_finite(state, step).averaged, None
                    if validates:
                        model = phase.make_model(params)
                        fsim = self._validate_model(model, phase.method, step, logs)
                    with propagate_errors():
                        self._check_lease()
                    if checkpoints.save(step, state, fsim) and self._keeps_best:
                        best_params = params
                    update_model(step, params)
                    logs.reset_timer(step)
                if stops:
                    _exit_for_sigterm(step)
            if all_reduce_any(sigterm.is_set()):  # It arrived during the last save.
                _exit_for_sigterm(steps.stop)
        return state

    def _validate_model(
        self, model: Model, method: str, step: int = 0, logs: Logs | None = None
    ) -> float | None:
        """Logs scores and images. Returns the score that selects the best weights, if one does."""
        images, split = self._validator.predict_examples(model, method), self._validator.split
        predicted, targets = map(as_grey, images[1:])
        scores = score(predicted, targets, metrics=self._metrics) if self._metrics else {}
        means = {name: np.float32(values.mean()) for name, values in scores.items()}
        means = jax.tree.map(float, multihost_utils.broadcast_one_to_all(means) if means else {})
        if logs:
            logs.log_scalars(step, {split: means})
            rows = [list(row[:: math.ceil(len(row) / MAX_LOGGED_IMAGES)]) for row in images]
            logs.log_image(step, f"{split}/photo_ours_artist", tile_images(rows))
        mean = means.get(_SELECTION_METRIC, math.nan)
        return mean if self._keeps_best and math.isfinite(mean) else None


def _check_finite[Tree](tree: Tree, step: int) -> Tree:
    """Returns a host copy of `tree`. Raises `InputError` if a value is not finite.

    An optimizer's scalars are exempt, since `reduce_on_plateau` starts one at infinity.
    """
    tree = jax.device_get(tree)
    require(
        all(
            np.isfinite(leaf).all()
            for (root, *_), leaf in jax.tree.leaves_with_path(tree)
            if np.ndim(leaf) or not getattr(root, "name", "").endswith("_optimizer")
        ),
        f"training diverged by step {step}, and the last checkpoint is unchanged; train in a new "
        "--workdir with a lower optimizer.learning_rate.",
    )
    return tree


@contextlib.contextmanager
def _catch_sigterm() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM sets. Only the main thread can install the handler."""
    event = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda *_: event.set())
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield event


def _exit_for_sigterm(step: int) -> NoReturn:
    tqdm.tqdm.write(f"Stopped at step {step}; the same command resumes.", file=sys.stderr)
    raise SystemExit(128 + signal.SIGTERM)
