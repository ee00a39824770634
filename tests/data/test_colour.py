"""Files that declare a colour space decode to the sRGB image that they were encoded from."""

import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from c2f_jax.data.images import read_photo
from c2f_jax.image.colour import convert_cicp
from tests.portraits import make_portrait, measure_difference, save_image

PHOTO = make_portrait()[0][40:168, 70:166]
LINEAR = np.where(PHOTO <= 10, PHOTO / 255 / 12.92, ((PHOTO / 255 + 0.055) / 1.055) ** 2.4)
# The columns are red, green and blue in XYZ, adapted to D50.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7142]])
PROPHOTO = np.array([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0, 0, 0.8252]])
# From ITU-R BT.2087.
SRGB_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
BT2020, SRGB_CURVE, PQ, HLG = 9, 13, 16, 18


def make_icc_profile(primaries, gamma, description):
    """Returns a minimal ICC profile. The columns of `primaries` are red, green and blue in XYZ."""

    def encode_xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(65536 * v) for v in values))

    tags = {b"wtpt": encode_xyz(primaries.sum(1))}
    text = description.encode().ljust(32, b"\0")
    tags[b"desc"] = b"desc" + struct.pack(">2I", 0, len(text)) + text + bytes(80)
    for letter, column in zip((b"r", b"g", b"b"), primaries.T, strict=True):
        tags[letter + b"XYZ"] = encode_xyz(column)
        tags[letter + b"TRC"] = b"curv" + struct.pack(">2I2H", 0, 1, round(256 * gamma), 0)
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">2I", 132 + 12 * len(tags) + len(body), len(data))
        body += data
    size = 128 + len(table) + len(body)
    header = struct.pack(">I4xI12s12x4s88x", size, 0x02100000, b"mntrRGB XYZ ", b"acsp")
    return header + table + body


def encode_bt2020(transfer):
    """Returns `PHOTO` as a signal in [0, 1], by the forward formulas of ITU-R BT.2100."""
    rgb = LINEAR @ np.transpose(SRGB_TO_BT2020)
    if transfer == PQ:
        power = (rgb * 203 / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if transfer == HLG:
        display = rgb * 203 / 1000
        scene = display * (display @ [[0.2627], [0.6780], [0.0593]] + 1e-12) ** (-0.2 / 1.2)
        upper = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    return np.where(rgb <= 0.0031308, 12.92 * rgb, 1.055 * rgb ** (1 / 2.4) - 0.055)


def quantize_signal(signal, dtype=np.uint8):
    return dtype(np.rint(signal * np.iinfo(dtype).max))


@pytest.mark.parametrize(
    ("primaries", "gamma", "description", "tolerance"),
    [
        (PROPHOTO, 1.8, "ProPhoto", 1),
        (PROPHOTO, 1.8, "sRGB wide", 1),
        (SRGB, 1, "sRGB linear", 1.5),
    ],
)
def test_icc_profile_is_applied_whatever_its_name(
    tmp_path, primaries, gamma, description, tolerance
):
    stored = quantize_signal(
        (LINEAR @ np.linalg.solve(primaries, SRGB).T).clip(0, 1) ** (1 / gamma)
    )
    profile = make_icc_profile(primaries, gamma, description)
    path = save_image(tmp_path / "a.png", stored, icc_profile=profile)
    assert measure_difference(stored, PHOTO) > 8
    assert measure_difference(read_photo(path), PHOTO) < tolerance


def test_srgb_profile_leaves_the_pixels_exact(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    path = save_image(tmp_path / "a.png", PHOTO, icc_profile=profile)
    np.testing.assert_array_equal(read_photo(path), PHOTO)


@pytest.mark.parametrize("transfer", [PQ, HLG, SRGB_CURVE])
def test_convert_cicp_inverts_the_standard_encoding(transfer):
    signal = quantize_signal(encode_bt2020(transfer), np.uint16)
    np.testing.assert_allclose(convert_cicp(signal, BT2020, transfer), np.int16(PHOTO), atol=1)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_heif_is_converted_from_10_bits(tmp_path, transfer):
    signal = quantize_signal(encode_bt2020(transfer), np.uint16)
    heif = pillow_heif.from_bytes("RGB;16", signal.shape[1::-1], signal.tobytes())
    codes = {"color_primaries": BT2020, "transfer_characteristics": transfer}
    heif.save(tmp_path / "a.HIF", quality=-1, chroma=444, matrix_coefficients=9, **codes)
    assert measure_difference(read_photo(tmp_path / "a.HIF"), PHOTO) < 0.8


def test_hdr_avif_is_converted(tmp_path):
    signal = quantize_signal(encode_bt2020(PQ))
    path = save_image(tmp_path / "a.avif", signal, quality=100, speed=10, subsampling="4:4:4")
    boxes = (b"nclx" + struct.pack(">2H", *codes) for codes in ((1, SRGB_CURVE), (BT2020, PQ)))
    path.write_bytes(path.read_bytes().replace(*boxes))
    # Near white, one step of 8-bit PQ is 4 levels of sRGB.
    assert measure_difference(read_photo(path), PHOTO) < 4 < 20 < measure_difference(signal, PHOTO)


def test_hdr_png_is_converted_and_composited_over_white(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([BT2020, HLG, 0, 1]))
    image = Image.fromarray(quantize_signal(encode_bt2020(HLG))).convert("RGBA")
    image.putpixel((0, 0), (0, 0, 0, 0))
    image.save(tmp_path / "a.png", pnginfo=chunks)
    photo = read_photo(tmp_path / "a.png")
    assert (photo[0, 0] == 255).all()
    assert measure_difference(photo, PHOTO) < 1
