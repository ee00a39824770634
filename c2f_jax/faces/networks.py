"""MediaPipe's face detector, face mesh and iris networks, in Google's LiteRT runtime.

The model files are Google's, unmodified, under the Apache licence in `weights/`. They need no
compilation, and do not initialise JAX.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from jaxtyping import Float

_STDERR_LOCK = threading.Lock()


class Network(threading.local):
    """A LiteRT model. Interpreters are not thread-safe, so each thread lazily loads its own."""

    def __init__(self, name: str, side: int) -> None:
        self.path, self.side = Path(__file__).parent / "weights" / f"{name}.tflite", side
        self._interpreter: Interpreter | None = None

    def __call__(self, image: Float[np.ndarray, "side side 3"]) -> list[np.ndarray]:
        """Returns the output tensors for `image`, each with a batch axis of 1."""
        if (interpreter := self._interpreter) is None:
            interpreter = self._interpreter = Interpreter(model_content=self.path.read_bytes())
            with _STDERR_LOCK, _suppress_stderr():  # LiteRT prints a banner.
                interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        return [interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()]


DETECTOR = Network("face_detection_full_range_sparse", 192)
MESH = Network("face_landmark", 192)
IRIS = Network("iris_landmark", 64)


@contextlib.contextmanager
def _suppress_stderr() -> Iterator[None]:
    with open(os.devnull, "wb") as devnull, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(devnull.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
