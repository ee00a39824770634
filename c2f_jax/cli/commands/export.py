"""Write a model for other runtimes.

An --output that ends in .onnx gets the generator, with its segmenter. One that ends in .jax gets
both stages in jax.export's format, for CPU, CUDA and TPU. Either takes aligned photos, as
[B, H, W, 3] floats in [0, 1], and gives their sketches.

  c2f export --output=model.onnx --style=line
  c2f export --output=model.jax --workdir=runs/mine --training_images
"""

from absl import flags

from c2f_jax.cli import model_flags
from c2f_jax.cli.arguments import Arguments
from c2f_jax.data.outputs import Origin
from c2f_jax.export import as_onnx, as_stablehlo


def define_flags(arguments: Arguments) -> None:
    """Declares the command's flags."""
    define = arguments.define_flag
    define(flags.DEFINE_string, "output", None, "A file that ends in .onnx or .jax.", required=True)
    text = "For .jax: c2f is both stages, and coarse the generator alone."
    define(flags.DEFINE_enum, "method", "c2f", ("c2f", "coarse"), text)
    text = "For .jax: allows exemplars that are real training images into the file."
    define(flags.DEFINE_boolean, "training_images", False, text)
    model_flags.define_model(arguments, fine=False)


def run(arguments: Arguments) -> int:
    """Runs the command."""
    path, method = arguments.get_path("output"), arguments["method"]
    if (suffix := path.suffix.lower()) not in (".onnx", ".jax"):
        raise arguments.make_usage_error(
            f"--output is {path}; end its name with .onnx or .jax, and"
        )
    if suffix == ".onnx" or method == "coarse":
        unused = ["training_images"] + ["method"] * (method == "c2f")
        arguments.reject_unused("only the generator is written", *unused)
    model = model_flags.open_model(arguments)
    style = model.resolve_style(arguments["style"]) or None
    origin = Origin.from_paths(
        "export", path.parent, model_flags.get_model_source(arguments), str(style)
    )
    origin.check_writable([path])
    if suffix == ".onnx":
        contents = as_onnx(model, style=style)
    else:
        allowed = arguments["training_images"]
        contents = as_stablehlo(model, method=method, style=style, training_images=allowed)
    with origin.write_file(path) as temporary:
        temporary.write_bytes(contents)
    print(path)
    return 0
