"""The generator as ONNX, by jax2onnx."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from c2f_jax.data.sample import load_sample_portrait
from c2f_jax.errors import InputError, require
from c2f_jax.export.plain import replay_jaxpr
from c2f_jax.image.conversion import as_float, coerce_bytes
from c2f_jax.image.geometry import resize_and_crop
from c2f_jax.inference.model import Model
from c2f_jax.runtime.cpu import traced_for
from c2f_jax.runtime.telemetry import disable_telemetry

_FIX_HINT = "export it in JAX's format instead, with an --output that ends in .jax."


def as_onnx(model: Model, *, style: str | None = None) -> bytes:
    """Returns an ONNX file that maps `photos`, [B, H, W, 3] floats in [0, 1], to coarse `sketches`.

    Raises `InputError` unless it is within one grey level of the model on the sample portrait.
    """
    require(
        all(map(importlib.util.find_spec, ("jax2onnx", "onnxruntime"))),
        'ONNX needs the export extra; run pip install ".[export]" in the checkout.',
    )
    photo = as_float(
        resize_and_crop(coerce_bytes(load_sample_portrait(), "the sample"), model.size)
    )
    expected = model.sketch(photo, method="coarse", style=style)

    def sketch_photo(photo: Array) -> Array:
        return model.apply(model.params, photo, method="coarse", style=style, clip=True)

    with traced_for("onnx"):
        traced = jax.make_jaxpr(sketch_photo)(photo)
    disable_telemetry()
    with _wrap_converter_errors():
        import jax2onnx
        import onnxruntime

        single = jax2onnx.to_onnx(lambda photo: replay_jaxpr(traced, [photo])[0], [photo.shape])
        file = bytes(_wrap_in_scan(single, photo.shape, expected.shape).SerializeToString())
        (actual,) = onnxruntime.InferenceSession(file).run(None, {"photos": photo[None]})
        error = 255 * np.abs(actual[0] - expected).max()
    require(bool(error <= 1), f"in ONNX this generator is {error:.0f} grey levels off; {_FIX_HINT}")
    return file


@contextlib.contextmanager
def _wrap_converter_errors() -> Iterator[None]:
    """Silences the logs of unused converter plugins, and turns any error into `InputError`."""
    for name in ("jax2onnx", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"this generator cannot be converted to ONNX ({cause}); {_FIX_HINT}"
        ) from error


def _wrap_in_scan(single: Any, photo: tuple[int, ...], sketch: tuple[int, ...]) -> Any:
    """Returns an ONNX model that runs `single` on each photo of a batch, sequentially."""
    from onnx import TensorProto, helper

    def make_batch_type(name: str, shape: tuple[int, ...]) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ("B", *shape))

    body = single.graph
    del body.value_info[:]  # Runtimes infer the shapes, and some of the converter's are wrong.
    used = {name for node in body.node for name in node.input}
    for unused in [weight for weight in body.initializer if weight.name not in used]:
        body.initializer.remove(unused)
    scan = helper.make_node("Scan", ["photos"], ["sketches"], body=body, num_scan_inputs=1)
    graph = helper.make_graph(
        [scan], "c2f", [make_batch_type("photos", photo)], [make_batch_type("sketches", sketch)]
    )
    return helper.make_model(graph, opset_imports=single.opset_import, ir_version=single.ir_version)
