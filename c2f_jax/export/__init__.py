"""A model for other runtimes: its generator as ONNX, or both stages in `jax.export`'s format."""

from c2f_jax.export.onnx import as_onnx
from c2f_jax.export.stablehlo import as_stablehlo

__all__ = ["as_onnx", "as_stablehlo"]
