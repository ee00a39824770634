"""Training on pix2pix's dataset layouts."""

import jax
import numpy as np
import pytest
from PIL import Image

import c2f_jax
from tests.synthetic import make_faces

# The paths of a pair's input and target. A side-by-side file holds both.
LAYOUTS = {
    "side-by-side": ("{split}/{name}",) * 2,
    "trainA-trainB": ("{split}A/{name}", "{split}B/{name}"),
    "A-B": ("A/{split}/{name}", "B/{split}/{name}"),
}
NATIVE = "{split}/photos/{name}", "{split}/sketches/{name}"
SPLITS = ["train"] * 4 + ["test"] * 2
OVERRIDES = (
    "data.height=10 data.width=10 fine.patch_size=4 fine.overlap=2 generator.depth=2 "
    "loss.adversarial=0 train.steps=3 train.keep=last"
)


def write_pairs(directory, patterns, pairs):
    for index, (split, pair) in enumerate(zip(SPLITS, pairs, strict=True)):
        images = [np.hstack(pair)] if patterns[0] == patterns[1] else pair
        for pattern, image in zip(patterns, images, strict=False):
            path = directory / pattern.format(split=split, name=f"{index}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return directory


@pytest.fixture
def train_weights(c2f, tmp_path):
    def run_training(data, *overrides):
        workdir = tmp_path / "runs" / data.name
        flags = (f"--config.{override}" for override in (*OVERRIDES.split(), *overrides))
        result = c2f("train", *flags, config="smoke", data=data, workdir=workdir)
        assert result.status == 0, result.err
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(c2f_jax.load(workdir).params)])

    return run_training


def test_side_by_side_needs_its_setting_and_reverse_swaps_the_sides(c2f, train_weights, tmp_path):
    photos, sketches = (np.uint8(255 * x) for x in make_faces(len(SPLITS)))
    pairs = list(zip(photos, sketches[..., None].repeat(3, axis=-1), strict=True))
    native = write_pairs(tmp_path / "native", NATIVE, pairs)
    swapped = write_pairs(tmp_path / "swapped", LAYOUTS["side-by-side"], [x[::-1] for x in pairs])
    result = c2f("train", config="smoke", data=swapped, workdir=tmp_path / "rejected")
    assert result.is_rejected("data.layout", "side_by_side")
    actual = train_weights(swapped, "data.layout=side_by_side", "data.reverse")
    np.testing.assert_allclose(actual, train_weights(native), atol=1e-7)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_trains_to_the_weights_of_the_native_layout(
    real_data, train_weights, tmp_path, name
):
    directory, pairs = real_data.parent / "cases/pix2pix-layouts" / name, []
    if not directory.is_dir():
        pytest.skip("needs the pix2pix datasets")
    for index, split in enumerate(SPLITS):
        paths = [directory / x.format(split=split, name=f"{index}.jpg") for x in LAYOUTS[name]]
        pair = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
        pairs.append(np.hsplit(pair[0], 2) if name == "side-by-side" else pair)
    actual = train_weights(directory, *["data.layout=side_by_side"] * (name == "side-by-side"))
    expected = train_weights(write_pairs(tmp_path / "native", NATIVE, pairs))
    np.testing.assert_allclose(actual, expected, atol=1e-7)
