"""Draws the figures of docs/qp-examples.md, from the examples' synthetic data.

python -m tools.qp_figures
"""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from examples import label_propagation, learn_edge_weights, unmixing

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
COLORS = colormaps["tab10"](np.arange(4))[:, :3]


def save_figure(figure: Figure, name: str) -> None:
    """Saves `figure` without axes, as a PNG with a palette."""
    for axes in figure.axes:
        axes.set_axis_off()
    path = DOCS_DIRECTORY / f"qp-{name}.png"
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def save_images(images: dict[str, np.ndarray], name: str) -> None:
    """Saves a row of RGB `images`, with their keys as titles."""
    figure = Figure((2.2 * len(images), 2.5), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image.clip(0, 1), interpolation="nearest")
        axes.set_title(title, fontsize=10)
    save_figure(figure, name)


def draw_segmentation(side: int = 48) -> None:
    """Draws the first held-out image. The titles give the accuracy on all 16."""
    labels = learn_edge_weights.main(side)
    examples = [learn_edge_weights.make_example(seed, side) for seed in range(16)]
    labels["scores"] = np.argmax([scores for _, scores, _ in examples], axis=-1)
    titles = {"scores": "Noisy scores", "uniform": "Uniform edges", "learned": "Learned edges"}
    images = {
        f"{title}: {np.mean(labels[name] == labels['true']):.1%}": labels[name]
        for name, title in titles.items()
    } | {"True labels": labels["true"]}
    images = {title: COLORS[x[0]].reshape(side, side, 3) for title, x in images.items()}
    save_images({"Image": examples[0][0] / 2.5 + 0.5} | images, "segmentation")


def draw_unmixing() -> None:
    """Draws each pixel as the mixture of its materials' colours."""
    fractions = unmixing.main(*unmixing.make_scene())
    titles = {"noisy": "Noisy cube", "smoothed": "With smoothing", "clean": "Clean cube"}
    save_images({title: fractions[name] @ COLORS for name, title in titles.items()}, "unmixing")


def draw_propagation() -> None:
    """Draws the spirals, coloured by class."""
    graph = label_propagation.make_spirals()
    predictions = label_propagation.propagate_labels(graph)
    panels = {"One solve": predictions[0], "Eight solves": predictions[-1], "True": graph["labels"]}
    figure = Figure((7.5, 2.7), layout="constrained")
    for axes, (title, labels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.scatter(*graph["points"].T, s=3, c=COLORS[labels], linewidths=0)
        axes.set_title(f"{title}: {np.mean(labels == graph['labels']):.1%}", fontsize=10)
    save_figure(figure, "propagation")


if __name__ == "__main__":
    draw_segmentation()
    draw_unmixing()
    draw_propagation()
