"""Run a paper's experiment, and print the published figures beside the measured ones.

--paper=c2f trains a model for CUHK, for each of AR's six folds and for XM2VTS, and scores every
method of Table 1 on their test pairs. The same command resumes, and skips the parts that are done.
--paper=express runs the recognition experiments of the second paper, with no training.

  c2f reproduce --paper=c2f --data=CUFS --workdir=runs/table1
"""

from pathlib import Path

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.cli.config_flags import open_train_config
from c2f_jax.cli.data_flags import define_data, define_layout, get_data_sources, open_data
from c2f_jax.cli.lpips_flags import define_lpips, open_lpips
from c2f_jax.data.outputs import Origin
from c2f_jax.experiments import express
from c2f_jax.experiments.coarse_to_fine import Experiment, split_into_parts
from c2f_jax.experiments.scoring import ResultDirectory
from c2f_jax.training.config import TrainConfig, read_config


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    define = arguments.define_flag
    define(flags.DEFINE_enum, "paper", None, ("c2f", "express"), "Which paper.", required=True)
    define_data(arguments)
    define_layout(arguments)
    define(flags.DEFINE_string, "workdir", None, "The output directory.", required=True)
    define(flags.DEFINE_string, "config", "cpu", "The preset or file for the two stages.")
    define(flags.DEFINE_string, "fcn", "fcn", "The FCN's config, limited to as many steps.")
    text = "The paper's protocol, or one model on the dataset's own splits (268 and 338 pairs)."
    define(flags.DEFINE_enum, "split", "paper", ("paper", "common"), text)
    text = "Runs only these parts, such as cuhk,ar-1, so that several jobs can share the work."
    define(flags.DEFINE_list, "parts", None, text)
    define_lpips(arguments)
    arguments.define_overrides("Changes any setting of --config, as in --config.train.steps=2000.")


def run(arguments: Arguments) -> int:
    """Runs the command."""
    workdir = arguments.get_path("workdir")
    origin = Origin.from_paths("reproduce", workdir, *get_data_sources(arguments))
    if arguments["paper"] == "express":
        unused = "config", "config.", "fcn", "split", "parts", "lpips", "vgg"
        arguments.reject_unused("--paper=express uses no trained model", *unused)
        print(express.run_experiments(open_data(arguments, arguments["layout"]), workdir, origin))
        return 0
    arguments.reject_unused("--paper=c2f takes --config.data.layout", "layout")
    config = open_train_config(arguments, arguments["config"])
    dataset = open_data(arguments, config.data.layout)
    fcn_config = TrainConfig.from_config(read_config(arguments["fcn"]))
    directory = ResultDirectory(workdir, origin)
    experiment = Experiment(config, fcn_config, open_lpips(arguments), directory)
    dataset_name = Path(get_data_sources(arguments)[0]).resolve().name
    parts = split_into_parts(dataset, arguments["split"], dataset_name)
    print(experiment.run(parts, arguments["parts"] or ()))
    return 0
