"""The only code that replaces a run's model file, and the rule for when it may."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

import jax

from c2f_jax.errors import require
from c2f_jax.inference.model import EXEMPLARS_FILE, Model
from c2f_jax.inference.serialization import MODEL_FILE, save_model
from c2f_jax.runtime.hosts import propagate_errors
from c2f_jax.training.config import TrainConfig
from c2f_jax.training.workdir import Progress, SavedRun


class ModelStore:
    """Replaces a model's weights only by those of a later step of the run that wrote it.

    With `train.keep="best"` they must also score higher. So lost checkpoints cannot degrade the
    model: it is left as it is while steps are repeated, and its own score stays the one to exceed.

    Attributes:
        model: The stored weights, with the current bank and fine settings. Until there are any,
            `base`.
        is_final: Whether the stored model is already the result of `config`.
    """

    def __init__(
        self,
        workdir: Path,
        config: TrainConfig,
        run_id: str | None,
        base: Model,
        saved: SavedRun,
        check_lease: Callable[[], None],
    ) -> None:
        """Raises `InputError` unless training `base` by `config` can continue `saved`."""
        self._workdir, self._run_id, self._keep = workdir, run_id, config.train.keep
        self._check_lease = check_lease
        self.model, self._progress, self.is_final = base, saved.progress, False
        if saved.model is None or (progress := saved.progress) is None:
            return
        path, stored = workdir / MODEL_FILE, saved.model
        require(
            progress.run_id == run_id
            and stored.provenance.photo_digests == base.provenance.photo_digests,
            f"{path} is from another run than the one in {workdir}; move it elsewhere, or choose "
            "another --workdir.",
        )
        final_step = config.train.steps + config.joint.steps
        self.is_final = progress.step == final_step and progress.keep == self._keep
        require(
            self.is_final or progress.phase in saved.latest_steps,
            f"{workdir / 'checkpoints' / progress.phase} has no checkpoint to continue {path} "
            f"from; restore it, or train in a new --workdir with --init={workdir}.",
        )
        fields = ["params", "transfer_weights"]
        if progress.phase == "joint":
            fields += ["fine", "bank"] if config.joint.learn_bank else ["fine"]
        require(
            "bank" not in fields or stored.bank is not None,
            f"{workdir / EXEMPLARS_FILE.format('*')} is missing or damaged; restore it, or move "
            f"{path} elsewhere to have both written again from the checkpoints.",
        )
        self.model = dataclasses.replace(base, **{name: getattr(stored, name) for name in fields})

    def fill_unknown_score(self, compute_score: Callable[[Model], float | None]) -> None:
        """Scores a stored model that was written by a release that did not record its score."""
        if self._progress and math.isnan(self._progress.score or 0):
            self._progress = dataclasses.replace(self._progress, score=compute_score(self.model))

    def update_model(self, model: Model, phase: str, step: int, score: float | None) -> None:
        """Records that the run is at `step`, and stores `model` if it supersedes the stored one."""
        old, new = self._progress, Progress(self._run_id, phase, step, self._keep, score)
        if old is None or _is_superseded(old, new):
            self.model, self._progress = model, new
        elif step >= old.step:
            self._progress = dataclasses.replace(new, score=old.score)
        else:
            return
        self.write_model()

    def write_model(self) -> None:
        """Writes `model` from process 0. All processes must call it."""
        with propagate_errors():
            if jax.process_index() == 0 and self._progress:
                self._check_lease()
                save_model(self.model, self._workdir, progress=vars(self._progress))


def _is_superseded(old: Progress, new: Progress) -> bool:
    """Returns whether the weights of `new` replace those of `old`."""
    if new.step <= old.step:
        return new.step == old.step and new.keep != old.keep
    if new.phase != old.phase or new.keep == "last" or old.score is None:
        return True
    return new.score is not None and new.score > old.score
