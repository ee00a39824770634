"""The flags of multi-process runs."""

from absl import flags

from c2f_jax.cli.arguments import Arguments, UsageError
from c2f_jax.runtime import hosts


def define_hosts(arguments: Arguments) -> None:
    """Defines the flags that `join_hosts` reads."""
    define = arguments.define_flag
    text = "Runs on all processes of the enclosing Slurm job, Open MPI job or TPU slice."
    define(flags.DEFINE_boolean, "distributed", False, text)
    text = "For any MPI or a manual launch: HOST:PORT of process 0. All must share --workdir."
    define(flags.DEFINE_string, "coordinator", None, text)
    define(flags.DEFINE_integer, "processes", None, "For a manual launch: the process count.")
    define(flags.DEFINE_integer, "process_id", None, "For a manual launch: the index, from 0.")


def join_hosts(arguments: Arguments) -> None:
    """Initialises `jax.distributed` if the flags ask for it. Must precede any JAX computation."""
    if arguments["coordinator"]:
        arguments.reject_unused("--coordinator is set", "distributed")
        hosts.join_coordinator(
            arguments["coordinator"], arguments["processes"], arguments["process_id"]
        )
    elif arguments["processes"] is not None or arguments["process_id"] is not None:
        raise UsageError("--processes and --process_id require --coordinator; add it.")
    elif arguments["distributed"]:
        hosts.join_cluster()
