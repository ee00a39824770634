import os
import subprocess
import sys

import pytest

VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize(
    ("command", "preset", "expected"),
    [
        ("sketch", {}, "false"),
        ("serve", {}, "false"),
        ("sketch", {VARIABLE: "true"}, "true"),
        ("train", {}, "None"),
    ],
)
def test_inference_commands_disable_gpu_preallocation(command, preset, expected):
    script = (
        "import os; from c2f_jax.cli import main; "
        f"main._run_command = lambda *_: print(os.getenv({VARIABLE!r})); main.main()"
    )
    environment = {name: value for name, value in os.environ.items() if name != VARIABLE} | preset
    output = subprocess.check_output([sys.executable, "-c", script, command], env=environment)
    assert output.decode().strip() == expected
