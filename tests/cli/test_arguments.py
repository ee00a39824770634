import subprocess
import sys

import pytest

from c2f_jax.cli.main import _COMMANDS
from tests.conftest import ROOT


def test_help_lists_every_command(c2f):
    status, out, _ = c2f("--help")
    assert status == 0
    assert all(f"  {name} " in out for name in _COMMANDS)
    assert c2f().status == 2


def test_help_shows_a_commands_own_flags_only(c2f):
    train, sketch = c2f("train", "--help"), c2f("sketch", "-h")
    assert train.status == sketch.status == 0
    assert "--data" in train.out
    assert "--data" not in sketch.out
    assert "logtostderr" not in train.out
    assert "repeat this option" not in " ".join(train.out.split())


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("skecth", "did you mean sketch?"),
        ("sketch --ouput=x", "did you mean --output?"),
        ("sketch --output=x --data=y", "no --data"),
        ("sketch photo.jpg --output=x", "'photo.jpg' is not a flag"),
        ("sketch", "needs --output"),
        ("sketch --output=x --method=oil", "oil"),
        ("train --config=smoke --data=d --workdir=w --config.fine.alpah=4", "--config.fine.alpha?"),
        ("train --config=smoke --data=d --workdir=w --config.train.steps=ten", "ten"),
        ("train --config=smoke --data=d --workdir=w --config.train.steps 0", "train.steps"),
        ("train --config=smoke --data=d --workdir=w --config.fine.solver=x", "admm"),
        ("sketch --output=x --input=a --input=b", "--input is given twice"),
        ("sketch --output=x --input=~nobodyx/a.jpg", "does not exist"),
        ("sketch --output=x --method=coarse --config.fine.alpha=3", "no effect"),
        ("sketch --output=x --method=mwf --seed=3", "--seed has no effect"),
        ("express --input=a --output=x --nofilter --gain=2", "--gain has no effect"),
        ("train --data=d --workdir=w", "--init=bundled"),
        ("train --config=smoke --data=d --workdir=s3://b/run", "bucket"),
        ("train --config=smoke --data=d --workdir=w --noconfig.joint.flip", "joint.steps is 0"),
        ("reproduce --paper=express --data=d --workdir=w --config.train.steps=1", "no effect"),
        ("train --config=gpu.py --data=d --workdir=w", "cpu"),
    ],
)
def test_usage_errors_get_one_line_and_write_nothing(c2f, tmp_path, monkeypatch, words, expected):
    monkeypatch.chdir(tmp_path)
    assert c2f(*words.split()).is_rejected(expected)
    assert not list(tmp_path.iterdir())


def test_a_mistyped_key_in_a_config_file_is_rejected(c2f, tmp_path):
    config = tmp_path / "mine.py"
    config.write_text("def get_config():\n    return {'fine': {'alpah': 4}}\n")
    assert c2f("train", config=config, data="d", workdir="w").is_rejected("fine.alpah")
    config.write_text(
        "from c2f_jax.training.config import default_config\n"
        "def get_config():\n    default_config().fine.alpah = 4\n"
    )
    assert c2f("train", config=config, data="d", workdir="w").is_rejected("mine.py", "alpah")


@pytest.mark.slow
def test_a_reader_that_stops_early_causes_no_message():
    command = [sys.executable, ROOT / "launch.py", "sketch", "--help"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
