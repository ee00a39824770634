import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from c2f_jax.data.images import read_photo, read_sketch, write_image
from c2f_jax.errors import InputError
from c2f_jax.io.decoders import open_image
from c2f_jax.io.files import InMemoryFile
from tests.portraits import make_portrait, measure_difference, save_image

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF")
pillow_heif.register_heif_opener()
PHOTO = make_portrait()[0][40:168, 70:166]
GREY = np.asarray(Image.fromarray(PHOTO).convert("L"))


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.JPG", "RGB", {"quality": 95, "progressive": True}, 3),
        ("a.jpg", "CMYK", {"quality": 95}, 3),
        ("a.tif", "CMYK", {}, 0),
        ("a.png", "P", {}, 4),
        ("a.gif", "P", {}, 4),
        ("a.png", "RGBA", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.tiff", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.bmp", "RGB", {}, 0),
        ("a.avif", "RGB", {"quality": 90, "speed": 10}, 3),
        ("a.HEIC", "RGB", {"quality": 90}, 3),
        ("really a png.jpg", "RGB", {"format": "PNG"}, 0),
        ("a.png", "RGB", {"icc_profile": b"damaged"}, 0),
        ("a.jpg", "RGB", {"quality": 95, "exif": b"Exif\0\0MM\0*\0\0\0\x08\xff\xffbad"}, 3),
        ("a.png", "RGB", {"exif": b"Exif\0\0not tiff at all"}, 0),
    ],
)
def test_every_format_decodes_to_the_source_image(tmp_path, name, mode, options, tolerance):
    image = Image.fromarray(PHOTO)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, **options)
    assert measure_difference(read_photo(tmp_path / name), PHOTO) <= tolerance


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
@pytest.mark.parametrize("levels", [GREY, GREY * np.uint16(257)], ids=["8", "16"])
def test_8_bit_and_16_bit_grey_decode_equally(tmp_path, name, levels):
    np.testing.assert_array_equal(read_sketch(save_image(tmp_path / name, levels)), GREY)


def test_float_tiff_has_white_level_1(tmp_path):
    path = save_image(tmp_path / "a.tif", np.float32(GREY / 255))
    np.testing.assert_array_equal(read_sketch(path), GREY)
    for out_of_range in (GREY, GREY * 257.0, np.where(GREY.max() == GREY, 40, GREY / 255)):
        with pytest.raises(InputError, match=r"a\.tif has values from"):
            read_sketch(save_image(tmp_path / "a.tif", np.float32(out_of_range)))


def test_12_bit_values_in_a_16_bit_file_are_rejected(tmp_path):
    with pytest.raises(InputError, match="uses 14 or fewer"):
        read_sketch(save_image(tmp_path / "a.png", np.uint16(GREY) * 16))


def test_white_is_zero_tiff_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 65535 - np.uint16(GREY) * 257, photometric="miniswhite")
    np.testing.assert_array_equal(read_sketch(tmp_path / "a.tif"), GREY)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    for orientation in range(1, 9):
        stored = Image.fromarray(PHOTO[:64, :48])
        # Applying the inverse orientation gives the pixels that a camera would store.
        stored.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)
        exif = Image.Exif()
        exif[274] = orientation
        pixels = np.asarray(ImageOps.exif_transpose(stored))
        path = save_image(tmp_path / f"a.{suffix}", pixels, exif=exif.tobytes())
        assert measure_difference(read_photo(path), PHOTO[:64, :48]) < 7, orientation


def test_transparency_is_composited_over_white(tmp_path):
    alpha = np.uint8([[0, 128, 255]])
    for colours in (1, 3):
        path = save_image(tmp_path / "a.png", np.dstack([0 * alpha] * colours + [alpha]))
        np.testing.assert_array_equal(read_sketch(path), [[255, 127, 0]])
    Image.fromarray(alpha).convert("P").save(path, transparency=0)
    np.testing.assert_array_equal(read_sketch(path), [[255, 128, 255]])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp", "ppm", "avif", "heic"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = save_image(tmp_path / f"cut.{suffix}", PHOTO)
    content = path.read_bytes()
    for length in (0, 20, len(content) // 2):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=rf"\A.*cut\.{suffix} cannot be read.*\Z"):
            read_photo(path)


@pytest.mark.parametrize(
    ("width", "message"),
    [(12_500, "cannot be read"), (16_000, "250 megapixels"), (100_000, "250 megapixels")],
)
def test_the_pixel_limit_is_read_from_the_header(tmp_path, width, message):
    data = save_image(tmp_path / "a.png", GREY).read_bytes()
    header = b"IHDR" + struct.pack(">2I", width, 16_000) + data[24:29]
    path = tmp_path / "huge.png"
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:200])
    with pytest.raises(InputError, match=message):
        read_photo(path)


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "webp", "tif", "bmp", "avif", "heic"])
def test_pillows_pixel_limit_applies_only_to_other_callers(tmp_path, monkeypatch, suffix):
    path = save_image(tmp_path / f"a.{suffix}", PHOTO[:64, :64])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_photo(path).shape == (64, 64, 3)
    assert Image.MAX_IMAGE_PIXELS == 100
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)
    with path.open("rb") as file, open_image(file), ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(Image.open, path).exception(), Image.DecompressionBombError)


def test_in_memory_file_is_decoded_and_named_in_errors(tmp_path):
    content = save_image(tmp_path / "a.png", PHOTO).read_bytes()
    np.testing.assert_array_equal(read_photo(InMemoryFile(content, "upload.png")), PHOTO)
    with pytest.raises(InputError, match=r"^upload\.png cannot be read"):
        read_photo(InMemoryFile(content[:100], "upload.png"))


def test_written_image_has_no_metadata(tmp_path):
    write_image(tmp_path / "new" / "a.png", GREY / 255)
    with Image.open(tmp_path / "new" / "a.png") as image:
        np.testing.assert_array_equal(image, GREY)
        assert not image.info
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.png"]
