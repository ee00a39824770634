"""The flags that add LPIPS to a command's scores."""

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.metrics.lpips import LpipsWeights, load_lpips
from c2f_jax.metrics.vgg import REPOSITORY, WEIGHTS_FILE


def define_lpips(arguments: Arguments) -> None:
    """Adds the flags that `open_lpips` reads."""
    text = f"Also scores LPIPS. The first use downloads {REPOSITORY} (553 MB) from Hugging Face."
    arguments.define_flag(flags.DEFINE_boolean, "lpips", False, text)
    text = f"Scores LPIPS with no download, from a directory with VGG16's {WEIGHTS_FILE}."
    arguments.define_flag(flags.DEFINE_string, "vgg", None, text)


def open_lpips(arguments: Arguments) -> LpipsWeights | None:
    """Returns the LPIPS weights if `--lpips` or `--vgg` is set, and otherwise None."""
    if arguments["vgg"] is not None:
        return load_lpips(arguments.get_path("vgg"))
    return load_lpips() if arguments["lpips"] else None
