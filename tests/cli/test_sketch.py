import os
import subprocess
import sys

import numpy as np
import pytest
import skimage.data
from PIL import Image

import c2f_jax
from c2f_jax.data.images import read_photo, read_sketch, write_image
from c2f_jax.express.filter import express_sketch
from c2f_jax.image.conversion import as_bytes
from tests.conftest import ROOT
from tests.portraits import make_group_photo, make_portrait, measure_difference, save_image


@pytest.fixture
def sketch(c2f, toy_run, tmp_path):
    def run_sketch(*words, **flags):
        return c2f("sketch", *words, **{"workdir": toy_run, "output": tmp_path / "out"} | flags)

    return run_sketch


def read_outputs(result):
    assert result.status == 0, result.err
    return [np.asarray(Image.open(line)) for line in result.out.splitlines()]


def list_names(directory):
    return sorted(p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file())


def test_without_an_input_it_draws_the_sample(sketch, tmp_path):
    assert [image.shape for image in read_outputs(sketch())] == [(48, 40)]
    assert list_names(tmp_path) == ["out/astronaut.png"]


@pytest.mark.parametrize("method", ["c2f", "coarse"])
def test_a_photo_of_the_models_own_size_is_sketched_as_it_is(sketch, toy_run, toy_data, method):
    file = toy_data / "test" / "photos" / "12.png"
    expected = as_bytes(c2f_jax.load(toy_run).sketch(read_photo(file), method=method))
    np.testing.assert_array_equal(read_outputs(sketch(input=file, method=method)), [expected])


def test_a_seed_repeats_its_noise(sketch, toy_data):
    file = toy_data / "test" / "photos" / "12.png"
    first, again, other = (
        read_outputs(sketch(input=file, method="coarse", seed=n)) for n in (1, 1, 2)
    )
    assert measure_difference(first, again) == 0 < measure_difference(first, other)


def test_the_found_face_is_the_one_that_eyes_names(sketch, tmp_path):
    image, eyes = make_portrait(2, 12)
    file = save_image(tmp_path / "me.png", image)
    found = read_outputs(sketch(input=file, method="coarse"))
    given = read_outputs(sketch(input=file, method="coarse", eyes=",".join(map(str, eyes))))
    whole = read_outputs(sketch("--aligned", input=file, method="coarse"))
    assert measure_difference(found, given) < measure_difference(found, whole) / 2


def test_a_phone_photo_gives_the_same_sketch_without_its_metadata(sketch, tmp_path):
    image, exif = make_portrait()[0], Image.Exif()
    exif[274], exif[315] = 6, "a private name"
    save_image(tmp_path / "in" / "clean.png", image)
    save_image(tmp_path / "in" / "фото 1.2.WEBP", np.rot90(image), exif=exif, lossless=True)
    np.testing.assert_array_equal(*read_outputs(sketch(input=tmp_path / "in")))
    assert b"private" not in (tmp_path / "out" / "фото 1.2.png").read_bytes()


def test_each_face_has_its_own_file_on_every_run(sketch, tmp_path):
    save_image(tmp_path / "a.png", make_group_photo(0.8, 1.2, 1)[0])
    save_image(tmp_path / "a-2.png", make_portrait()[0])
    for _ in range(2):
        assert len(read_outputs(sketch(input=tmp_path))) == 4
        assert list_names(tmp_path / "out") == ["a-2.png", "a-3.png", "a.png", "a.png-2.png"]


def test_no_face_names_the_flags_that_skip_detection(sketch, tmp_path):
    file = save_image(tmp_path / "cat.jpg", skimage.data.cat())
    assert sketch(input=file).is_rejected(file, "no face", "--eyes", "--aligned")
    assert list_names(tmp_path) == ["cat.jpg"]
    assert len(read_outputs(sketch("--aligned", input=file))) == 1


def test_bad_files_are_named_and_the_rest_are_done(sketch, tmp_path):
    good = save_image(tmp_path / "in" / "z" / "good.jpg", make_portrait()[0])
    (tmp_path / "in" / "cut.jpg").write_bytes(good.read_bytes()[:3000])
    save_image(tmp_path / "in" / "wall.png", np.full((90, 90), 200, np.uint8))
    result = sketch(input=tmp_path / "in")
    assert result.status == 1
    cut, wall = result.err.splitlines()
    assert "cut.jpg cannot be read" in cut
    assert "wall.png: no face" in wall
    assert list_names(tmp_path / "out") == ["z/good.png"]


def test_bad_flags_are_rejected(sketch, tmp_path):
    file = save_image(tmp_path / "me.png", make_portrait()[0])
    assert sketch(input=file, eyes="1,2,3").is_rejected("four numbers")
    assert sketch(input=file, eyes="1,2,3,900").is_rejected(file, "inside")
    assert sketch(input=file, eyes="150,100,100,100").is_rejected(file, "left first")
    assert sketch("--aligned", input=file, eyes="1,2,30,4").is_rejected("--aligned")
    assert sketch(eyes="1,2,30,4").is_rejected("--input")
    assert sketch(input=tmp_path / "nowhere").is_rejected("does not exist")
    assert sketch(input=file, output=file).is_rejected("must name a")
    assert sketch(input=file, output=file / "inside").is_rejected(f"{file} is a file")
    assert sketch(input=file, output=tmp_path).is_rejected("overwritten")
    assert sketch(input=file, workdir=tmp_path).is_rejected("model.npz")
    assert sketch(input=file, method="pencil").is_rejected("pencil")
    assert sketch("--config.fine.alpha=-1", input=file).is_rejected("alpha")
    assert list_names(tmp_path) == ["me.png"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the cache through XDG_CACHE_HOME")
@pytest.mark.parametrize("writable", [True, False])
def test_the_program_keeps_a_cache_if_it_can(toy_run, tmp_path, writable):
    if not writable:
        (tmp_path / "cache").write_text("a file in the way")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_PLATFORMS": "cpu"}
    flags = ["--method=coarse", f"--workdir={toy_run}", f"--output={tmp_path / 'out'}"]
    command = [sys.executable, ROOT / "launch.py", "sketch", *flags]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "cache" not in result.stderr
    assert read_sketch(tmp_path / "out" / "astronaut.png").shape == (48, 40)
    assert any(tmp_path.glob("cache/c2f_jax/*")) == writable


def test_an_image_that_is_no_earlier_result_is_never_replaced(c2f, toy_run, toy_data, tmp_path):
    existing = (toy_data / "test/sketches/12.png").read_bytes()
    (tmp_path / "12.png").write_bytes(existing)
    result = c2f("sketch", workdir=toy_run, input=toy_data / "test/photos", output=tmp_path)
    assert result.is_rejected("12.png", "overwritten")
    assert (tmp_path / "12.png").read_bytes() == existing


def test_express_filters_the_full_photo_at_its_own_size(c2f, toy_run, tmp_path):
    photo = np.random.default_rng(0).integers(256, size=(70, 90, 3), dtype=np.uint8)
    write_image(tmp_path / "a.png", photo)
    flags = {"input": tmp_path / "a.png", "output": tmp_path / "out"}
    assert c2f("sketch", method="express", workdir=toy_run, **flags).is_rejected("--workdir")
    assert c2f("sketch", method="express", **flags).status == 0
    expected = express_sketch(photo[None] / np.float32(255))[0]
    np.testing.assert_allclose(read_sketch(tmp_path / "out/a.png") / 255, expected, atol=1 / 255)


def test_the_sample_replaces_only_its_own_earlier_sketch(c2f, toy_run, tmp_path):
    flags = {"workdir": toy_run, "output": tmp_path, "method": "coarse"}
    assert c2f("sketch", **flags).status == c2f("sketch", **flags).status == 0
    (tmp_path / "astronaut.png").write_bytes(b"existing")
    assert c2f("sketch", **flags).is_rejected("astronaut.png", "overwritten")
    assert (tmp_path / "astronaut.png").read_bytes() == b"existing"


def test_prepared_sketches_are_not_replaced_by_synthesised_ones(c2f, sketch, tmp_path):
    for kind in ("photos", "sketches"):
        save_image(tmp_path / "raw" / kind / "a.png", make_portrait()[0])
    assert c2f("prepare", input=tmp_path / "raw", output=tmp_path).status == 0
    assert sketch(input=tmp_path / "photos", output=tmp_path / "sketches").is_rejected(
        "overwritten"
    )


def test_style_scale_and_frame_match_the_python_api(c2f, sketch, tmp_path):
    file, options = (
        save_image(tmp_path / "me.png", make_portrait(2)[0]),
        {"style": "bold", "scale": 2},
    )
    (image,) = read_outputs(c2f("sketch", input=file, output=tmp_path / "out", **options))
    (expected,) = c2f_jax.draw(c2f_jax.load(), read_photo(file), **options)
    np.testing.assert_array_equal(image, as_bytes(expected.sketch))
    flags = {
        "input": save_image(tmp_path / "small.png", make_portrait(0.25)[0]),
        "output": tmp_path / "out",
    }
    assert read_outputs(sketch("--aligned", frame="photo", **flags))[0].shape == (64, 64)
    assert c2f("sketch", scale=50, **flags).is_rejected("give 1 to 4")
    assert c2f("sketch", style="oil", **flags).is_rejected("pencil, line")
    assert c2f("sketch", "--config.fine.keep=0", style="line", **flags).is_rejected("no effect")


def test_past_a_tight_crop_the_paper_is_blank(c2f, tmp_path):
    file = save_image(tmp_path / "tight.png", make_portrait(2)[0][130:330, 170:330])
    (image,) = read_outputs(c2f("sketch", input=file, output=tmp_path / "out", method="coarse"))
    for margin in (image[:75], image[:, :45], image[:, -45:], image[-40:]):
        assert np.ptp(margin) == 0
        assert margin.min() > 230
    assert image.min() < 100
