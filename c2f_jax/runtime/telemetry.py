"""Turning off the usage reports that some dependencies send by default."""

import os

_OPT_OUTS = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def disable_telemetry() -> None:
    """Opts out of Hugging Face's and ONNX Runtime's telemetry. Call it before importing them."""
    os.environ.update(_OPT_OUTS)
