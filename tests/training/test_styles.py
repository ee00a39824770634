"""Several styles in one model, whole pairs, and photos that have no sketches."""

import json
import shutil

import jax
import numpy as np
import pytest

import c2f_jax
from c2f_jax.data.dataset import open_dataset, open_photos, stack_examples
from c2f_jax.data.images import read_sketch, write_image
from c2f_jax.data.sample import load_sample_portrait
from c2f_jax.faces.mesh import Mesh
from c2f_jax.faces.pyramid import ImagePyramid
from c2f_jax.faces.regions import Regions
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.conversion import as_float
from c2f_jax.image.geometry import get_standard_eyes
from c2f_jax.image.paper import set_paper_tone
from c2f_jax.metrics.ssim import ssim
from c2f_jax.training.batches import BatchLoader
from c2f_jax.training.retouch import retouch_sketch
from c2f_jax.training.unpaired import make_pseudo_pairs
from tests.portraits import make_portrait, save_image
from tests.synthetic import make_faces

ENTRY = {"hair": 0, "hair_color": 1, "gender": 1, "earring": 1, "frontal_face": 0}


def write_fs2k(directory):
    """FS2K's layout: style 0 in two sizes, and style 1, which is the darker, in one."""
    splits = {"train": [], "test": []}
    for n in range(16):
        part, style = 1 + n % 3 // 2, int(n % 3 == 1)
        (photo,), (sketch,) = make_faces(1, (48, 40) if part == 1 else (56, 64), seed=100 + n)
        write_image(directory / f"photo/photo{part}/image{n // 3 * 3 + style:04}.jpg", photo)
        write_image(
            directory / f"sketch/sketch{part}/sketch{n // 3 * 3 + style:04}.png",
            sketch * (1 - style / 2),
        )
        entry = {
            "image_name": f"photo{part}/image{n // 3 * 3 + style:04}",
            "style": style,
            "smile": n % 2,
        }
        splits["train" if n < 12 else "test"].append(ENTRY | entry)
    for name, entries in splits.items():
        (directory / f"anno_{name}.json").write_text(json.dumps(entries))


@pytest.fixture(scope="module")
def fs2k(build_once):
    return build_once("styles_fs2k", write_fs2k)


@pytest.fixture(scope="module")
def run(fs2k, toy_data, build_once):
    config = c2f_jax.read_config("smoke")
    config.generator.update(architecture="residual", width=4, depth=2)
    config.discriminator.update(width=2, depth=1)
    config.train.update(steps=150, checkpoint_every=150)
    dataset = open_dataset(toy_data) + open_dataset(fs2k)
    return build_once("styles_run", lambda workdir: c2f_jax.train(config, dataset, workdir))


def test_fs2k_is_read_with_its_split_styles_sizes_and_attributes(fs2k, tmp_path):
    dataset = open_dataset(fs2k)
    assert [(e.name, e.style, e.size) for e in dataset.test[:3]] == [
        ("photo1/image0012", "line", (48, 40)),
        ("photo1/image0013", "bold", (48, 40)),
        ("photo2/image0012", "line", (56, 64)),
    ]
    assert {"smiling", "female", "black hair"} < set(dataset.test[0].attributes)
    assert open_photos(fs2k).photos == dataset.train
    broken = shutil.copytree(fs2k, tmp_path / "broken")
    (broken / "sketch/sketch2/sketch0012.png").unlink()
    with pytest.raises(c2f_jax.InputError, match="lacks sketch/sketch2/sketch0012"):
        open_dataset(broken)
    (broken / "anno_train.json").write_text('[{"image_name": 3}]')
    with pytest.raises(c2f_jax.InputError, match=r"anno_train\.json is damaged"):
        open_dataset(broken)


def test_tfds_builds_fs2k_with_the_same_pairs(fs2k, tmp_path):
    pytest.importorskip("array_record")
    from c2f_jax.data.tfds import build, open_tfds

    build("fs2k", fs2k, tmp_path)
    built, directory = open_tfds("fs2k", tmp_path), open_dataset(fs2k)
    assert built == directory
    assert [e.summary for e in built.test] == [e.summary for e in directory.test]


def test_styles_are_read_from_named_directories(toy_data, tmp_path):
    shutil.copytree(toy_data / "test/photos", tmp_path / "photos")
    for style, numbers in (("ink", (12, 13, 14)), ("wash", (14, 15))):
        for n in numbers:
            write_image(tmp_path / f"sketches-{style}/{n}.png", np.ones((48, 40)))
    found = [(example.style, example.name) for example in open_dataset(tmp_path).train]
    assert found[2:4] == [("ink", "ink/14"), ("wash", "wash/14")]
    assert len(found) == 5
    (tmp_path / "sketches-wash/15.png").unlink()
    with pytest.raises(c2f_jax.InputError, match="no sketch for photos/15"):
        open_dataset(tmp_path)


def test_whole_pair_gives_matching_random_crops(fs2k):
    example = open_dataset(fs2k).train[2]
    sharding, corners = jax.sharding.make_single_device_sharding(jax.devices()[0]), set()
    photo, sketch = example.images()
    for batch in BatchLoader([example], (48, 40), 1, 0, ("bold", "line")).stream_batches(
        range(8), sharding
    ):
        windows = np.lib.stride_tricks.sliding_window_view(photo, (48, 40, 3))
        ((top, left, _),) = np.argwhere((windows == np.asarray(batch.photos[0])).all((3, 4, 5)))
        np.testing.assert_array_equal(batch.sketches[0], sketch[top : top + 48, left : left + 40])
        assert batch.styles[0] == 1
        corners.add((top, left))
    assert len(corners) > 4


def test_one_model_learns_each_style_and_refines_only_with_its_own_exemplars(run, toy_data):
    model, photos = c2f_jax.load(run), stack_examples(open_dataset(toy_data).test)[0]
    assert (model.styles[0], set(model.styles[1:])) == ("pencil", {"line", "bold"})
    line, bold = (model.sketch(photos, style=style) for style in ("line", "bold"))
    assert bold.mean() / line.mean() == pytest.approx(0.5, abs=0.1)
    np.testing.assert_array_equal(bold, model.draft(photos, style="bold"))
    assert set(model.bank_styles) == {"pencil"}
    with pytest.raises(c2f_jax.InputError, match="needs exemplars"):
        model.sketch(photos, style="bold", method="mwf")


def test_evaluate_scores_whole_images_by_style_and_attribute(c2f, run, fs2k, tmp_path):
    status, out, _ = c2f("evaluate", workdir=run, data=fs2k, output=tmp_path, method="c2f")
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert (status, set(record["styles"]), record["pairs"]) == (0, {"line", "bold"}, 4)
    assert read_sketch(tmp_path / "drawn/c2f/photo2/image0012.png").shape == (56, 64)
    rows = [line.split(",") for line in (tmp_path / "scores.csv").read_text().splitlines()]
    (bold,) = (float(row[2]) for row in rows if row[:2] == ["photo1/image0013", "c2f"])
    predicted = read_sketch(tmp_path / "drawn/c2f/photo1/image0013.png")
    expected = float(ssim(predicted, read_sketch(fs2k / "sketch/sketch1/sketch0013.png")))
    assert [bold, record["styles"]["bold"]["c2f"]["ssim"]] == pytest.approx(
        [expected] * 2, abs=1e-5
    )
    assert "| not smiling" in out


def test_fine_tuning_starts_from_the_style_of_the_same_name(run, toy_data, tmp_path):
    config, photos = c2f_jax.read_config("smoke"), stack_examples(open_dataset(toy_data).test)[0]
    config.data.style, config.train.steps, config.optimizer.learning_rate = "bold", 1, 1e-9
    config.loss.adversarial = 0
    model = c2f_jax.train(config, toy_data, tmp_path, init=run)
    assert model.styles == ("bold",)
    np.testing.assert_allclose(
        model.draft(photos), c2f_jax.load(run).draft(photos, style="bold"), atol=1e-4
    )


@pytest.mark.parametrize("tone", [0.7, 0.9, 1.0])
def test_paper_tone_is_normalised(tone):
    sketch = make_faces(1, (96, 80))[1][0]
    result = set_paper_tone(np.uint8(255 * tone * sketch), 0.95)
    np.testing.assert_allclose(result, 255 * 0.95 * sketch, atol=2.5)


def test_retouching_lightens_teeth_and_skin_darkens_pupils_and_clears_the_paper():
    photo = load_sample_portrait()
    regions = Regions.from_mesh(
        Mesh.fit_at_eyes(pyramid := ImagePyramid(photo), get_standard_eyes()).refine_landmarks(
            pyramid
        ),
        (250, 200),
    )
    person = np.zeros((250, 200), np.float32)
    person[40:, 30:170] = 1
    result = retouch_sketch(np.full((250, 200), 0.5), as_float(photo), regions, person, 0.95)
    assert np.median(result[regions.mouth > 0.9]) > 0.8
    assert result[123:128, 72:79].min() < 0.3
    assert np.median(result[regions.skin > 0.9]) > 0.6
    np.testing.assert_allclose(result[:30], 0.95)
    np.testing.assert_allclose(result[50:70, 60:140], 0.5, atol=0.01)  # hair


def test_photos_without_sketches_get_targets_once(tmp_path):
    save_image(tmp_path / "photos/face.png", make_portrait(2)[0])
    save_image(tmp_path / "photos/wall.png", np.full((99, 99), 200, np.uint8))
    photos, template = open_photos(tmp_path / "photos").photos, AlignmentTemplate.make_standard()
    (computed,) = make_pseudo_pairs(photos, template, c2f_jax.load, tmp_path)
    (cached,) = make_pseudo_pairs(photos, template, pytest.fail, tmp_path)
    photo, sketch = computed.images()
    np.testing.assert_array_equal(cached.images()[1], sketch)
    assert np.abs(sketch / 255 - c2f_jax.load().draft(photo)).mean() < 0.03


def test_photos_without_sketches_require_an_initial_model(c2f, toy_data, tmp_path):
    flags = {"data": toy_data / "train", "photos": toy_data / "test/photos", "workdir": tmp_path}
    assert c2f("train", config="smoke", **flags).is_rejected("--init")
