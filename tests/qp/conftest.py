import warnings

import pytest

from c2f_jax import qp


@pytest.fixture(autouse=True)
def _fail_on_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", qp.ConvergenceWarning)
        yield


@pytest.fixture(scope="session")
def qp_data(real_data):
    if not (real_data / "qp").is_dir():
        pytest.skip("needs the QP data")
    return real_data / "qp"
