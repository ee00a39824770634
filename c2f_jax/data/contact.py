"""Contact sheets: pages of captioned thumbnails, for visual inspection of aligned faces."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageOps

from c2f_jax.data.outputs import Origin
from c2f_jax.image.geometry import Eyes
from c2f_jax.io.files import CONTACT_SHEET

CELLS_PER_PAGE, _COLUMN_COUNT = 100, 10
_WIDTH, _HEIGHT, _CELL_WIDTH, _CELL_HEIGHT = 150, 188, 156, 232  # of a thumbnail, and of its cell


def make_blank_cell() -> Image.Image:
    """Returns a white cell."""
    return Image.new("RGB", (_CELL_WIDTH, _CELL_HEIGHT), "white")


def make_contact_cell(
    row: int, name: Path, face: UInt8[np.ndarray, "H W *C"] | None, eyes: Eyes | None, warning: str
) -> Image.Image:
    """Returns a thumbnail of `face` with dots at `eyes`, above `row`, `name` and `warning`."""
    cell = make_blank_cell()
    canvas = ImageDraw.Draw(cell)
    if face is None:
        canvas.rectangle((0, 0, _WIDTH, _HEIGHT), fill="mistyrose")
        canvas.text((_WIDTH / 2, _HEIGHT / 2), "not aligned", "darkred", anchor="mm")
    else:
        thumbnail = ImageOps.contain(Image.fromarray(face), (_WIDTH, _HEIGHT))
        cell.paste(thumbnail)
        for eye in eyes.points * thumbnail.width / face.shape[1] if eyes else ():
            canvas.circle((eye.real, eye.imag), 1.5, fill="lime")
    # Pillow's default font lacks most scripts, so `row` is what identifies a non-ASCII name.
    caption = f"{row}  {str(name.parent)[-22:].removeprefix('.')}\n{name.name[-22:]}"
    canvas.text((0, _HEIGHT + 2), caption.encode("ascii", "replace").decode(), "black", spacing=2)
    canvas.text((0, _HEIGHT + 26), warning, "red")
    return cell


def iterate_page_paths(directory: Path, origin: Origin) -> Iterator[Path]:
    """Yields the paths of pages 1, 2 and so on, skipping files that `origin` may not replace."""
    names = (f"{CONTACT_SHEET}{f'-{page}' if page > 1 else ''}.jpg" for page in itertools.count(1))
    return filter(origin.is_writable, (directory / name for name in names))


def write_contact_sheet(path: Path, cells: Sequence[Image.Image]) -> None:
    """Writes `cells` as one JPEG page, in row-major order."""
    columns, rows = min(len(cells), _COLUMN_COUNT), math.ceil(len(cells) / _COLUMN_COUNT)
    sheet = Image.new("RGB", (columns * _CELL_WIDTH, rows * _CELL_HEIGHT), "white")
    for index, cell in enumerate(cells):
        sheet.paste(cell, (index % columns * _CELL_WIDTH, index // columns * _CELL_HEIGHT))
    sheet.save(path, quality=90)
