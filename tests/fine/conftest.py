import numpy as np
import pytest

from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.image.conversion import as_float
from tests.fine.samples import make_toy_inputs


@pytest.fixture(scope="session")
def toy():
    """A grey photo, its coarse sketch, and a bank of five other faces, all 30x25."""
    return make_toy_inputs()


@pytest.fixture(scope="session")
def cuhk(real_data):
    """CUHK's 88 training photos in colour, and their sketches."""
    examples = open_dataset(real_data / "cufs" / "cuhk").train
    return [np.asarray(as_float(images)) for images in stack_examples(examples)]
