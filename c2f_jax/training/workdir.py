"""A run's directory: its record, its saved state, and the settings that may change on resuming."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from flax import traverse_util

from c2f_jax import migrations
from c2f_jax.coarse import schedules
from c2f_jax.data.dataset import Example
from c2f_jax.errors import InputError, format_names, require
from c2f_jax.inference.model import Model
from c2f_jax.inference.serialization import MODEL_FILE, DamagedFileError, read_model
from c2f_jax.io.files import require_directory, write_atomically
from c2f_jax.training.checkpoints import list_directory, list_steps
from c2f_jax.training.config import TrainConfig
from c2f_jax.training.parts import OPTIMIZER_PARTS, is_same_optimizer

RUN_FILE = "run.json"
_PHASES = ("coarse", "episodes", "joint")

# Prefixes of the keys that a resumed run may change. None alters the meaning of the saved state.
_MUTABLE = (
    *("train.log_every", "train.checkpoint_every", "train.profile_steps", "joint.steps"),
    *("loss.perceptual_weights", "data.layout"),  # The pairs are compared by their digest.
)
_MUTABLE_UNTIL_JOINT = (*_MUTABLE, "fine.", "bank.", "joint.", "train.steps", "train.keep")


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The contents of `run.json`: what a run was last started with.

    Attributes:
        format: The format that the run's directory is in.
        config: `TrainConfig.as_json()`.
        data: A digest of the pairs.
        as_given: The argument of `split_dataset`. It is true for runs that began before format 4.
        run_id: A digest of the first config and pairs, which the run's model repeats. None for
            runs that began before it was recorded.
        has_legacy_muon: Whether the run continues with `LegacyMuonSettings`.
    """

    format: int
    config: dict[str, Any]
    data: str
    as_given: bool
    run_id: str | None
    has_legacy_muon: bool = False

    @classmethod
    def from_config(cls, config: TrainConfig, pairs: Sequence[Example], as_given: bool) -> Self:
        """Returns the record of a new run."""
        values, data = config.as_json(), _compute_digest([pair.summary for pair in pairs])
        return cls(migrations.RUN_FORMAT, values, data, as_given, _compute_digest([values, data]))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Reads and validates a record of any format."""
        try:
            stored = json.loads(path.read_bytes())
            migrations.check_format(stored["format"], migrations.RUN_FORMAT, path)
            stored = migrations.migrate_run_record(stored)
            stored["config"] = _validate_config(stored["config"])
            return cls(*(stored[field.name] for field in dataclasses.fields(cls)))
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise InputError(
                f"{path} is damaged ({error}); restore it, or use a new --workdir."
            ) from error

    def write_file(self, workdir: Path) -> None:
        """Migrates `workdir` from `format` to the current one, and writes this record into it."""
        migrations.migrate_checkpoint_directories(workdir / "checkpoints", self.format)
        with write_atomically(workdir / RUN_FILE) as temporary_path:
            values = vars(self) | {"format": migrations.RUN_FORMAT}
            temporary_path.write_text(json.dumps(values, indent=2) + "\n")


@dataclasses.dataclass(frozen=True)
class Progress:
    """The state of a run when it wrote its model. It is stored in the model's header.

    Attributes:
        run_id: `RunRecord.run_id`.
        phase: The phase's name.
        step: The number of completed steps. The weights may be from an earlier step.
        keep: `train.keep`.
        score: The weights' validation FSIM if they were chosen by it, and else None.
    """

    run_id: str | None
    phase: str
    step: int
    keep: str
    score: float | None


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """The state in a run's directory.

    Attributes:
        record: None if the directory has neither a model nor a checkpoint.
        latest_steps: The latest checkpoint's step, for each phase that has one.
        model: None if the model file is missing or damaged.
        progress: That of `model`.
    """

    record: RunRecord | None = None
    latest_steps: dict[str, int] = dataclasses.field(default_factory=dict)
    model: Model | None = None
    progress: Progress | None = None

    def continue_record(self, record: RunRecord, workdir: Path) -> RunRecord:
        """Returns the saved record with the config of `record`. Raises if their pairs differ."""
        require(
            self.record is None or self.record.data == record.data,
            f"{workdir} was trained on other pairs; give the same --data, or another --workdir.",
        )
        return dataclasses.replace(self.record or record, config=record.config)


def read_saved_run(workdir: Path, config: TrainConfig) -> SavedRun:
    """Returns the state in `workdir`. Raises `InputError` if `config` is that of another run."""
    require_directory(workdir, "--workdir")
    names = {path.name for path in list_directory(workdir)}
    if RUN_FILE not in names:
        require(
            names.isdisjoint({MODEL_FILE, "checkpoints"}),
            f"{workdir} contains a model or checkpoints but no {RUN_FILE}; restore that file, or "
            "choose another --workdir.",
        )
        return SavedRun()
    record = RunRecord.from_file(workdir / RUN_FILE)  # Another program's run.json raises here.
    steps = {
        phase: max(list_steps(workdir / "checkpoints" / phase, record.format), default=0)
        for phase in _PHASES
    }
    latest_steps = {phase: step for phase, step in steps.items() if step}
    if not latest_steps and MODEL_FILE not in names:
        return SavedRun()  # Nothing was saved, so a corrected command may start afresh.
    _check_config(workdir, record, config, joint_started=False)
    model, progress = _read_model(workdir, record, config, latest_steps)
    if progress:
        steps[progress.phase] = max(steps[progress.phase], progress.step)
    if steps["joint"]:
        _check_config(workdir, record, config, joint_started=True)
    step = max(steps.values())
    require(
        step <= config.train.steps + (config.joint.steps if steps["joint"] else 0),
        f"{workdir} is already at step {step}; give train.steps={record.config['train']['steps']} "
        f"and joint.steps={record.config['joint']['steps']} or more, or choose another --workdir.",
    )
    return SavedRun(record, latest_steps, model, progress)


def _read_model(
    workdir: Path, record: RunRecord, config: TrainConfig, latest_steps: dict[str, int]
) -> tuple[Model | None, Progress | None]:
    """Returns the run's model and progress, or None twice if checkpoints have to rebuild it."""
    path = workdir / MODEL_FILE
    try:
        model, values = read_model(path, config.parts.generator, skip_damaged_bank=True)
    except (FileNotFoundError, DamagedFileError):
        require(
            bool(latest_steps),
            f"{path} is damaged, and the run has no checkpoint; restore either, or train in a new "
            "--workdir.",
        )
        return None, None
    return model, Progress(**values or migrations.infer_model_progress(record.config, latest_steps))


def _check_config(
    workdir: Path, record: RunRecord, config: TrainConfig, *, joint_started: bool
) -> None:
    """Raises `InputError` if `config` differs from the recorded one in an immutable key."""
    old, new = (traverse_util.flatten_dict(x, sep=".") for x in (record.config, config.as_json()))

    def is_changed(key: str) -> bool:
        if key in old and key.removeprefix("loss.") in config.loss.weights:
            return not schedules.is_equivalent(old[key], new[key], phases=1 + joint_started)
        if key.removeprefix("parts.") in OPTIMIZER_PARTS:
            return not is_same_optimizer(old[key], new[key])
        return old.get(key) != new.get(key)

    changes = [
        f"{key} was {old.get(key)} and is now {new.get(key)}"
        for key in old | new
        if is_changed(key)
        and not key.startswith(_MUTABLE if joint_started else _MUTABLE_UNTIL_JOINT)
    ]
    require(
        not changes,
        f"{workdir} contains a different run: {format_names(changes)}; revert that, or choose "
        "another --workdir.",
    )


def _validate_config(values: dict[str, Any]) -> dict[str, Any]:
    """Returns a recorded config with its defaults filled in. Raises `ValueError` if invalid."""
    # Placeholders for custom loss functions let their weights be validated too.
    losses = dict.fromkeys(values["loss"].keys() - TrainConfig().loss.keys(), print)
    try:
        validated = TrainConfig.from_config(values | {"parts": {"losses": losses}}).as_json()
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from error
    return validated | {"parts": validated["parts"] | values.get("parts", {})}


def _compute_digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
