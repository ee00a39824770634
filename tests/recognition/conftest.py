import numpy as np
import pytest

from c2f_jax.recognition.preprocessing import preprocess_face
from tests.synthetic import make_faces


@pytest.fixture(scope="session")
def faces():
    """Preprocessed photos and sketches of 40 synthetic identities."""
    return [np.stack([preprocess_face(face) for face in images]) for images in make_faces(40)]


@pytest.fixture(autouse=True)
def _optimise_programs(optimised):
    """These tests share a few programs, and run them for longer than they take to compile."""
