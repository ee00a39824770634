"""Checkpoints of the training state, in the layout of Orbax's `CheckpointManager`.

That class is not used, because it parses every checkpoint's metadata when it is constructed, so one
damaged file would make the intact checkpoints unusable too.
"""

import asyncio
import contextlib
import json
import sys
import tempfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from c2f_jax import migrations
from c2f_jax.errors import InputError, require
from c2f_jax.io.files import list_files, write_atomically
from c2f_jax.runtime.hosts import all_reduce_any, propagate_errors
from c2f_jax.training.gan import GanState

# The step under which `migrations.extract_embedded_best` is saved. It is never resumed from.
_MIGRATED_BEST_STEP = 0
# A bucket cannot rename a directory, even if it is mounted.
_ATOMICITY = ocp.options.AtomicityOptions(ocp.options.AtomicityMode.COMMIT_FILE)
_HANDLER_OPTIONS = ocp.CompositeOptions(
    atomicity_options=_ATOMICITY,
    async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
)


class Checkpoints:
    """The latest two checkpoints of a phase, and the best. All processes must call each method."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        with propagate_errors():
            self._scores = {step: self._read_score(step) for step in list_steps(directory)}

    @property
    def steps(self) -> list[int]:
        """The steps that training can resume from, in descending order."""
        return sorted(self._scores.keys() - {_MIGRATED_BEST_STEP}, reverse=True)

    @property
    def best_score(self) -> float | None:
        """The highest validation score, or None if no checkpoint has one."""
        return max((score for score in self._scores.values() if score is not None), default=None)

    def save(self, step: int, state: GanState, score: float | None = None) -> bool:
        """Writes a checkpoint, and then deletes outdated ones. Returns whether it is the best."""
        tree = {"gan": state}
        items = {
            "state": ocp.args.StandardSave(tree),
            "checksum": ocp.args.JsonSave(_compute_checksums(tree)),
        } | ({} if score is None else {"metrics": ocp.args.JsonSave({"score": score})})
        handler = ocp.CompositeCheckpointHandler(
            composite_options=_HANDLER_OPTIONS,
            state=ocp.StandardCheckpointHandler(),
            checksum=ocp.JsonCheckpointHandler(),
            metrics=ocp.JsonCheckpointHandler("metrics"),
        )
        try:
            with ocp.Checkpointer(handler, atomicity_options=_ATOMICITY) as checkpointer:
                checkpointer.save(
                    self._directory / str(step), args=ocp.args.Composite(**items), force=True
                )
        except Exception as error:  # TensorStore and each bucket client have their own types.
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"step {step} could not be saved in {self._directory} ({cause}); check the "
                "storage and its free space, and run the same command to resume."
            ) from error
        self._scores[step] = score
        self._retain_steps({*self.steps[:2], self._get_best_step()})
        return step == self._get_best_step()

    def restore_latest(self, template: GanState) -> GanState:
        """Returns the latest intact state, as NumPy arrays, and moves later ones aside."""
        for index, step in enumerate(steps := self.steps):
            if tree := self._restore_tree(step, template):
                for damaged_step in steps[:index]:
                    self._move_damaged(damaged_step, f"; using {step}")
                if self.best_score is None and (best := migrations.extract_embedded_best(tree)):
                    self.save(_MIGRATED_BEST_STEP, *best)
                return tree["gan"]
        raise InputError(
            f"every checkpoint in {self._directory} is damaged; restore that directory, or train "
            "in a new --workdir."
        )

    def restore_best_params(self, template: GanState) -> Any:
        """Returns the averaged weights of the best intact checkpoint that has a score, or None."""
        while (step := self._get_best_step()) is not None:
            if tree := self._restore_tree(step, template):
                return tree["gan"].averaged
            self._move_damaged(step)
        return None

    def _get_best_step(self) -> int | None:
        steps = (step for step, score in self._scores.items() if score == self.best_score)
        return None if self.best_score is None else min(steps)

    def _read_score(self, step: int) -> float | None:
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            metrics = (self._directory / str(step) / "metrics" / "metrics").read_bytes()
            return float(json.loads(metrics)["score"])
        return None

    def _retain_steps(self, steps: Collection[int | None]) -> None:
        """Deletes all checkpoints, complete or not, except those of `steps`."""
        self._scores = {step: score for step, score in self._scores.items() if step in steps}
        with propagate_errors():
            for path in list_directory(self._directory) if jax.process_index() == 0 else ():
                if path.name.isdigit() and int(path.name) not in steps:
                    # First, so that an interrupted deletion leaves no damaged checkpoint.
                    (path / migrations.COMMIT_FILE).unlink(missing_ok=True)
                    epath.Path(path).rmtree()

    def _move_damaged(self, step: int, detail: str = "") -> None:
        backup = self._directory.parent / f"unreadable-{self._directory.name}-{step}"
        with propagate_errors():
            if jax.process_index() == 0:
                epath.Path(backup).rmtree(missing_ok=True)
                _copy_directory(self._directory / str(step), backup)
                print(f"Checkpoint {step} is damaged{detail}. Moved to {backup}.", file=sys.stderr)
        self._retain_steps(self._scores.keys() - {step})

    def _restore_tree(self, step: int, template: GanState) -> dict[str, Any] | None:
        """Returns a checkpoint's pytree, or None if it is damaged. Raises if a read fails.

        Orbax raises the same errors for both. So after a failure the files are copied, which
        raises if they cannot be read, and only a copy that does not restore counts as damaged.
        """
        directory = self._directory / str(step)
        with propagate_errors():
            if (tree := _restore_verified(directory, template)) is None:
                with tempfile.TemporaryDirectory() as copy:
                    _copy_directory(directory, Path(copy))
                    tree = _restore_verified(Path(copy), template)
                    require(
                        tree is not None or not _is_intact(Path(copy)),
                        f"{directory} is intact, but holds the state of other networks or another "
                        "parts.generator_optimizer or parts.discriminator_optimizer; give the "
                        "run's own, or choose another --workdir.",
                    )
        return None if all_reduce_any(tree is None) else tree


def list_steps(directory: Path, run_format: int = migrations.RUN_FORMAT) -> list[int]:
    """Returns the steps of the complete checkpoints in a phase's `directory`."""
    paths = [path for path in list_directory(directory) if path.name.isdigit()]
    if migrations.has_commit_files(run_format):
        paths = [path for path in paths if path / migrations.COMMIT_FILE in list_directory(path)]
    return [int(path.name) for path in paths]


def list_directory(directory: Path) -> list[Path]:
    """Returns the entries, or [] if it is missing. `glob` and `exists` would hide a failed read."""
    with contextlib.suppress(FileNotFoundError):
        return list(directory.iterdir())
    return []


def _copy_directory(source: Path, destination: Path) -> None:
    for path in list_files(source):
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"{path} could not be read ({error.strerror or error}); check the storage, and run "
                "the same command to resume."
            ) from error
        with write_atomically(destination / path.relative_to(source)) as temporary_path:
            temporary_path.write_bytes(content)


class _NumpyHandler(ocp.type_handlers.NumpyHandler):
    """Finishes all reads before it raises. Each abandoned read would print a traceback."""

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
        deserialize = super().deserialize
        reads = (deserialize([info], [arg]) for info, arg in zip(infos, args, strict=True))
        arrays = []
        for result in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            arrays += result
        return arrays


class _JaxToNumpyHandler(_NumpyHandler):
    """Reads what was saved as a JAX array, too, without a sharding."""

    _array_metadata_store = None  # Orbax warns if this handler lacks the attribute.

    def typestr(self) -> str:
        return "jax.Array"


def _read_checkpoint(directory: Path, item: Any = None) -> tuple[dict[str, Any], list[int]]:
    """Returns the pytree, in the structure of `item` or else as stored, and its checksums."""
    registry = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _NumpyHandler()), (jax.Array, _JaxToNumpyHandler())
    )
    restore_args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), item)
    # Unlike a `Checkpointer`, a handler has no barrier for a failed process to miss.
    tree = ocp.PyTreeCheckpointHandler(type_handler_registry=registry).restore(
        epath.Path(directory / "state"), args=ocp.args.PyTreeRestore(item, restore_args)
    )
    return tree, json.loads((directory / "checksum" / "metadata").read_bytes())


def _restore_verified(directory: Path, template: GanState) -> dict[str, Any] | None:
    """Returns the pytree in `directory` if it restores and its checksums match, and else None."""
    for item in migrations.make_checkpoint_templates(template):
        with contextlib.suppress(Exception):  # Orbax and TensorStore raise many types.
            tree, checksums = _read_checkpoint(directory, item)
            has_shapes = jax.tree.map(np.shape, tree) == jax.tree.map(np.shape, item)
            return tree if has_shapes and checksums == _compute_checksums(tree) else None
    return None


def _is_intact(directory: Path) -> bool:
    """Returns whether the arrays in `directory` match its checksums, whatever their structure."""
    with contextlib.suppress(Exception):
        tree, checksums = _read_checkpoint(directory)
        return sorted(checksums) == sorted(_compute_checksums(tree))
    return False


def _compute_checksums(tree: dict[str, Any]) -> list[int]:
    """Returns each leaf's CRC-32. Orbax detects missing bytes, but not every changed one."""
    leaves = jax.tree.leaves([tree["gan"], *(tree[key] for key in sorted(tree.keys() - {"gan"}))])
    return [zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in leaves]
