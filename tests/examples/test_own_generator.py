import numpy as np
import pytest

from examples import own_generator

pytestmark = pytest.mark.slow


def test_custom_loss_decreases(toy_data, tmp_path):
    curve = own_generator.main(str(toy_data), str(tmp_path), steps=200)
    assert len(curve) == 20
    assert np.mean(curve[-5:]) < 0.7 * curve[0]
