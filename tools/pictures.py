"""Draws the README's images with the bundled model, from two public-domain portraits.

python -m tools.pictures --output=docs
"""

from pathlib import Path

import matplotlib.cbook
import numpy as np
from absl import app, flags
from scipy import ndimage

import c2f_jax
from c2f_jax.data.images import read_photo, write_image
from c2f_jax.data.sample import load_sample_portrait
from c2f_jax.faces.segmentation import compute_portrait_mask
from c2f_jax.image.conversion import as_float, as_grey, tile_images


def make_filter_drawings() -> list[np.ndarray]:
    """Returns Grace Hopper in pen, engraved lines, stipple and wash. None is a training style."""
    file = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    photo = as_float(c2f_jax.align_faces(read_photo(Path(str(file))))[0])[None]
    mask = np.asarray(compute_portrait_mask(photo))[0, ..., 0]
    grey = 1 - mask * (1 - (as_grey(photo)[0] * 1.5).clip(0, 1))
    smooth, soft = (ndimage.gaussian_filter(grey, sigma) for sigma in (0.9, 1.6))
    pen = ((smooth - soft + 0.04) * 45).clip(0, 1)
    rows, columns = np.indices(grey.shape)
    lines = (4 * (soft + 0.15 - abs((rows + columns) % 8 - 4) / 4) + 0.5).clip(0, 1)
    dots = soft + 0.25 > np.random.default_rng(0).random(grey.shape)
    wash = ndimage.gaussian_filter(0.45 + np.digitize(soft, [0.3, 0.6, 0.85]) * 0.55 / 3, 1.2)
    return [pen, pen * lines, pen * ndimage.gaussian_filter(dots * 1.0, 0.5), wash * (1 + pen) / 2]


def write_images(directory: Path) -> None:
    """Writes sample.png, with each style, and like.png, with each drawing above its transfer."""
    model, photo, drawings = c2f_jax.load(), load_sample_portrait(), make_filter_drawings()
    styles = [model.sketch(photo, style=style) for style in model.styles]
    write_image(directory / "sample.png", tile_images([[photo, *styles]]))
    like = [model.like([drawing], aligned=True).sketch(photo) for drawing in drawings]
    write_image(
        directory / "like.png", tile_images([[np.ones(model.size), *drawings], [photo, *like]])
    )


if __name__ == "__main__":
    OUTPUT = flags.DEFINE_string("output", None, "The directory for the images.", required=True)
    app.run(lambda _: write_images(Path(OUTPUT.value)))
