"""A run's progress bar, TensorBoard events and profile, and calls to the user's callback."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import jax
import tqdm
from flax import traverse_util
from jax.typing import ArrayLike
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from c2f_jax.image.conversion import as_bytes
from c2f_jax.io.files import is_bucket_path, list_files, write_atomically
from c2f_jax.training.config import TrainConfig

_PREFIXES = {"loss": "", "validation": "validation ", "training": "training "}  # in the bar


class Logs:
    """A context manager for the logs of `steps`. Only process 0 prints or writes."""

    def __init__(self, directory: Path, steps: range, config: TrainConfig) -> None:
        self._is_enabled = jax.process_index() == 0 and bool(steps)
        self._directory = self._local_directory = directory
        self._steps, self._config = steps, config
        self._postfix: dict[str, str] = {}
        self._resources, self._profile = contextlib.ExitStack(), contextlib.ExitStack()
        self._bar = tqdm.tqdm(
            initial=steps.start,
            total=steps.stop,
            unit="step",
            disable=not self._is_enabled,
            mininterval=1 if sys.stderr.isatty() else 60,  # A log file keeps every refresh.
        )
        self._resources.callback(self._bar.close)
        self.reset_timer(steps.start)
        if not self._is_enabled:
            return
        if is_bucket_path(directory):  # Objects cannot be appended to, so upload whole files.
            self._local_directory = Path(
                self._resources.enter_context(tempfile.TemporaryDirectory())
            )
            self._resources.callback(self._upload_files)
        self._local_directory.mkdir(exist_ok=True)
        # SummaryWriter's thread would die on a full disk, and block the run.
        self._writer = EventsWriter(str(self._local_directory / "events"), f".{steps.start}")
        self._resources.callback(self._writer.close)
        self._resources.enter_context(self._profile)
        # TensorBoard then discards the events of later steps, which are about to run again.
        self._write_event(steps.start + 1, session_log=SessionLog(status=SessionLog.START))
        values = traverse_util.flatten_dict(config.as_json(), sep=".")
        values = {key: str(x) if isinstance(x, tuple) else x for key, x in values.items()}
        self._write_event(steps.start + 1, summary=summary.hparams(values, {})[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def count_step(self, step: int, outputs: Any) -> None:
        """Records that `step`, which computes `outputs`, is dispatched.

        The first step includes compilation, so the timer and the profile start after it.
        """
        self._bar.update()
        count, profile_steps = step - self._steps.start - 1, self._config.train.profile_steps
        if count in (0, profile_steps):
            jax.block_until_ready(outputs)
            self._profile.close()
            if self._is_enabled and count < profile_steps and step < self._steps.stop:
                self._profile.enter_context(jax.profiler.trace(self._local_directory))
            self.reset_timer(step)

    def reset_timer(self, step: int) -> None:
        """Excludes the time until now, such as that of a checkpoint, from the throughput."""
        self._timer = step, time.perf_counter()

    def log_metrics(self, step: int, groups: Mapping[str, Mapping[str, float]]) -> None:
        """Logs a finished step's `groups`, and the images per second since the last call."""
        start_step, start_time = self._timer
        image_count = (step - start_step) * self._config.train.batch_size
        rate = {"images_per_second": image_count / (time.perf_counter() - start_time or 1e-9)}
        self.log_scalars(step, {**groups, "throughput": rate if image_count else {}})
        self.reset_timer(step)

    def log_scalars(self, step: int, groups: Mapping[str, Mapping[str, float]]) -> None:
        """Logs each value under the tag GROUP/NAME."""
        for group in groups.keys() & _PREFIXES:
            self._postfix |= {_PREFIXES[group] + k: f"{x:.3f}" for k, x in groups[group].items()}
        self._bar.set_postfix(self._postfix, refresh=False)
        scalars = {f"{group}/{k}": x for group in groups for k, x in groups[group].items()}
        for tag, value in scalars.items():
            self._write_event(step, summary=summary.scalar(tag, value))
        if self._is_enabled and scalars and self._config.parts.callback:
            self._config.parts.callback(step, scalars)

    def log_image(self, step: int, name: str, image: ArrayLike) -> None:
        """Logs an [H, W, 3] image under the tag `name`."""
        self._write_event(step, summary=summary.image(name, as_bytes(image), dataformats="HWC"))
        self._upload_files()

    def _upload_files(self) -> None:
        if self._local_directory is not self._directory:
            for file in list_files(self._local_directory):
                name = file.relative_to(self._local_directory).as_posix()
                with write_atomically(self._directory / name) as copy:
                    copy.write_bytes(file.read_bytes())

    def _write_event(self, step: int, **content: Any) -> None:
        if self._is_enabled:
            self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
            self._writer.flush()
