"""The pairs that a run is validated on."""

from collections.abc import Sequence

import numpy as np

from c2f_jax.data.dataset import Example, stack_examples
from c2f_jax.image.conversion import as_float
from c2f_jax.inference.model import Model

MAX_LOGGED_IMAGES = 6
_MAX_EXAMPLES = 64


class Validator:
    """A sample of the validation pairs, or a few training pairs if there are none."""

    def __init__(
        self, training: Sequence[Example], validation: Sequence[Example], size: tuple[int, int]
    ) -> None:
        self.split = "validation" if validation else "training"
        stride = len(validation) // _MAX_EXAMPLES + 1
        self.examples = (validation or training[:MAX_LOGGED_IMAGES])[::stride]
        self.photos, self.sketches = map(as_float, stack_examples(self.examples, size))

    def predict_examples(self, model: Model, method: str) -> tuple[np.ndarray, ...]:
        """Returns the photos, the predicted sketches and the targets."""
        predicted = np.empty_like(self.sketches)
        styles = [example.style if model.styles else None for example in self.examples]
        for style in set(styles):
            rows = [name == style for name in styles]
            predicted[rows] = model.sketch(self.photos[rows], method=method, style=style)
        return self.photos, predicted, self.sketches
