"""Train a model on photo and sketch pairs, or resume training.

WORKDIR gets checkpoints, TensorBoard logs and the model. The same command resumes an interrupted
run. Faces that are not aligned are aligned first.

  c2f train --init=bundled --data=my_pairs --workdir=runs/mine
  c2f train --config=cpu --data=CUFS/cuhk --workdir=runs/cuhk
"""

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.cli.config_flags import open_train_config
from c2f_jax.cli.data_flags import define_data, open_data
from c2f_jax.cli.host_flags import define_hosts, join_hosts
from c2f_jax.data.dataset import open_photos
from c2f_jax.inference.serialization import MODEL_FILE
from c2f_jax.runtime.hosts import propagate_errors
from c2f_jax.training.config import PRESETS
from c2f_jax.training.run import run_training


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    define = arguments.define_flag
    text = f"A preset ({', '.join(PRESETS)}), or a Python file with get_config()."
    define(flags.DEFINE_string, "config", None, f"{text} With --init, the default is finetune.")
    text = "Starts from the weights of a model: bundled, or a directory that `train` wrote."
    define(flags.DEFINE_string, "init", None, text)
    define_data(arguments)
    text = "With --init, a directory or dataset of unpaired photos, to train on as well."
    define(flags.DEFINE_string, "photos", None, text)
    text = "The run's directory: a local path, or gs://BUCKET/PATH."
    define(flags.DEFINE_string, "workdir", None, text, required=True)
    define_hosts(arguments)
    arguments.define_overrides("Changes any setting, as in --config.train.steps=2000.")


def run(arguments: Arguments) -> int:
    """Runs the command."""
    if not (arguments["config"] or arguments["init"]):
        raise arguments.make_usage_error("train needs --config, or --init=bundled to fine-tune;")
    init = {"init": arguments["init"]} if arguments["init"] else {}
    config = open_train_config(arguments, arguments["config"] or "finetune", **init)
    workdir = arguments.get_path("workdir", bucket=True)
    join_hosts(arguments)
    with propagate_errors():
        dataset = open_data(arguments, config.data.layout)
        if arguments["photos"] is not None:
            dataset += open_photos(arguments.get_path("photos", bucket=True))
    run_training(config, dataset, workdir)
    print(workdir / MODEL_FILE)
    return 0
