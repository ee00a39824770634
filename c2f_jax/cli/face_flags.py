"""The `--aligned` flag, which disables face detection and alignment."""

from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from c2f_jax.cli.arguments import Arguments
from c2f_jax.errors import InputError
from c2f_jax.faces.aligner import Aligner
from c2f_jax.faces.template import AlignmentTemplate, ByteImage


def define_aligned(arguments: Arguments) -> None:
    """Defines `--aligned`."""
    text = "Treats the images as already aligned, and skips face detection."
    arguments.define_flag(flags.DEFINE_boolean, "aligned", False, text)


def estimate_file_alignment(
    arguments: Arguments,
    read_image: Callable[[Path], ByteImage],
    files: Sequence[Path],
    default: AlignmentTemplate,
    *,
    keep_template: bool = True,
) -> Aligner:
    """Returns `Aligner.estimate_alignment` of the readable `files`, or a no-op with `--aligned`."""

    def read_if_valid(file: Path) -> ByteImage | None:
        try:
            return read_image(file)
        except InputError:  # The command reports it when it processes `file`.
            return None

    if arguments["aligned"]:
        return Aligner(AlignmentTemplate(default.size, None))
    return Aligner.estimate_alignment(read_if_valid, files, default, keep_template=keep_template)
