"""The page's two requests. Each carries all of its images, so the server holds no session."""

import base64
import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from PIL import Image

from c2f_jax.data.images import read_photo
from c2f_jax.errors import InputError, require
from c2f_jax.image.conversion import coerce_bytes
from c2f_jax.inference.model import Model
from c2f_jax.inference.regions import find_regions
from c2f_jax.inference.rendering import render_regions
from c2f_jax.io.files import InMemoryFile
from c2f_jax.style_transfer.drawings import NoFaceError, check_drawing_count, load_drawings

MAX_FACES = 12


class Upload(pydantic.BaseModel, frozen=True):
    """An image file's name and content."""

    name: str
    content: pydantic.Base64Bytes

    def read_pixels(self) -> np.ndarray:
        """Decodes the file, as `read_photo` does."""
        return read_photo(InMemoryFile(self.content, self.name))


class SketchRequest(pydantic.BaseModel):
    """A photo and the options of `draw`. `drawings` are results of `align_drawing`."""

    photo: Upload
    style: str | None = None
    drawings: tuple[Upload, ...] = ()
    frame: str = "face"
    scale: float = 1
    stages: bool = False


def align_drawing(model: Model, drawing: Upload) -> dict[str, str]:
    """Returns the fields of an `Upload` that holds the drawing's aligned face."""
    try:
        (aligned,) = load_drawings([drawing.read_pixels()], model.template, False)
    except NoFaceError as error:
        message = f"No face was found in {drawing.name}; crop it closer to the head."
        raise InputError(message) from error
    return {"name": drawing.name, "content": _encode_png(aligned)}


def render_sketches(model: Model, request: SketchRequest) -> dict[str, Any]:
    """Returns notes for the user, and each region's download name and labelled base64 PNGs."""
    name, options = request.photo.name, {"style": request.style}
    regions = find_regions(
        request.photo.read_pixels(), model.template, request.frame, request.scale, False
    )
    require(bool(regions), f"No face was found in {name}; try a closer or sharper photo.")
    notes = [f"Only the largest {MAX_FACES} faces are drawn."] * (len(regions) > MAX_FACES)
    regions = regions[:MAX_FACES]
    if request.drawings:
        check_drawing_count(len(request.drawings), "The list")
        model = _load_references(model, request.drawings)
    methods = {"Sketch": "c2f"}
    if request.stages and model.has_fine_stage("c2f", request.style):
        methods = {"Coarse stage: the network's draft": "coarse"} | methods
    elif request.stages:
        notes.append("This style has one stage: the network's draft is the sketch.")

    photos = [np.rot90(x.small if x.large is None else x.large, -x.quarter_turns) for x in regions]
    images = {"Photo": photos} | {
        label: [x.sketch for x in render_regions(model, regions, method=method, **options)]
        for label, method in methods.items()
    }
    style = "like" if request.drawings else model.resolve_style(request.style) or "sketch"
    results = [
        {
            "name": f"{Path(name).stem}-{style}{f'-{index + 1}' if index else ''}.png",
            "images": {label: _encode_png(column[index]) for label, column in images.items()},
        }
        for index in range(len(regions))
    ]
    return {"notes": notes, "results": results}


@functools.lru_cache(2)  # Encoding the drawings takes longer than sketching a photo.
def _load_references(model: Model, drawings: tuple[Upload, ...]) -> Model:
    return model.like([drawing.read_pixels() for drawing in drawings], aligned=True)


def _encode_png(image: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(coerce_bytes(image, "image")).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()
