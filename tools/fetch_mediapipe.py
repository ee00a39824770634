"""Extracts the segmenter and the face networks from Google's MediaPipe wheel.

pip download --no-deps mediapipe==0.10.14
python -m tools.fetch_mediapipe --wheel=mediapipe-0.10.14-....whl
"""

import zipfile

import numpy as np
from absl import app, flags
from ai_edge_litert import schema_py_generated as tflite

from c2f_jax.faces import networks, segmentation


def extract_weights(wheel: str) -> None:
    """Copies the face networks unmodified, and converts the segmenter's weights to `.npz`."""
    with zipfile.ZipFile(wheel) as archive:
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        for network in (networks.DETECTOR, networks.MESH, networks.IRIS):
            network.path.write_bytes(archive.read(members[network.path.name]))
        model = tflite.Model.GetRootAs(archive.read(members["selfie_segmentation.tflite"]))
    graph = model.Subgraphs(0)
    # The float16 tensors are the kernels and biases, in execution order.
    arrays = [
        model.Buffers(tensor.Buffer()).DataAsNumpy().view("<f2").reshape(tensor.ShapeAsNumpy())
        for tensor in map(graph.Tensors, range(graph.TensorsLength()))
        if tensor.Type() == tflite.TensorType.FLOAT16
    ]
    np.savez_compressed(segmentation.WEIGHTS, *arrays)


if __name__ == "__main__":
    WHEEL = flags.DEFINE_string("wheel", None, "A wheel of mediapipe 0.10.14.", required=True)
    app.run(lambda _: extract_weights(WHEEL.value))
