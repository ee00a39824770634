"""Conversion to sRGB from the colour space that a file declares, by ICC profile or CICP code."""

import functools
import io

import numpy as np
from jaxtyping import Float, UInt, UInt8
from PIL import Image, ImageCms

from c2f_jax.image.conversion import as_bytes

# CICP code points, from ITU-T H.273. Other transfer functions and primaries are close to sRGB's.
_LINEAR, _PQ, _HLG = 8, 16, 18
_SRGB_PRIMARIES = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06))  # (x, y) of red, green and blue
_P3_PRIMARIES = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
_BT2020_PRIMARIES = ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046))
_WIDE_PRIMARIES = {9: _BT2020_PRIMARIES, 11: _P3_PRIMARIES, 12: _P3_PRIMARIES}
_D65_WHITE = (0.3127, 0.329)
_REFERENCE_WHITE_NITS = 203  # Diffuse white in HDR, by ITU-R BT.2408.
_HLG_PEAK_NITS = 1000
_STRIP_PIXELS = 2**18  # Bounds the memory for floats.


def apply_icc_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Returns an "L", "RGB" or "CMYK" `image` converted from the ICC `profile` to sRGB.

    A profile that is invalid for the image's mode is ignored, as image viewers ignore it.
    """
    transform = _build_icc_transform(profile, image.mode)
    return image if transform is None else transform.apply(image)


def is_srgb_cicp(primaries: int, transfer: int) -> bool:
    """Returns whether pixels with these CICP code points need no conversion."""
    return primaries not in _WIDE_PRIMARIES and transfer not in (_LINEAR, _PQ, _HLG)


def convert_cicp(
    pixels: UInt[np.ndarray, "H W 3"], primaries: int, transfer: int
) -> UInt8[np.ndarray, "H W 3"]:
    """Returns uint8 or uint16 `pixels` converted from these CICP code points to sRGB.

    HDR reference white becomes sRGB white. Highlights and out-of-gamut colours are clipped.
    """
    to_xyz = _compute_rgb_to_xyz(_WIDE_PRIMARIES.get(primaries, _SRGB_PRIMARIES))
    to_srgb = np.linalg.solve(_compute_rgb_to_xyz(_SRGB_PRIMARIES), to_xyz).astype(np.float32)
    signal = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)
    lookup_table = _linearize_signal(signal, transfer).astype(np.float32)

    def convert_strip(strip: np.ndarray) -> np.ndarray:
        rgb = lookup_table[strip]
        if transfer == _HLG:  # BT.2100's OOTF, with a system gamma of 1.2.
            luminance = rgb @ to_xyz[1, :, None].astype(np.float32)
            rgb *= luminance**0.2 * (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS)
        rgb = (rgb @ to_srgb.T).clip(0, 1)
        return as_bytes(np.where(rgb <= 0.0031308, 12.92 * rgb, 1.055 * rgb ** (1 / 2.4) - 0.055))

    strips = np.array_split(pixels, 1 + pixels[..., 0].size // _STRIP_PIXELS)
    return np.concatenate([convert_strip(strip) for strip in strips])


def _linearize_signal(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Returns linear light for `signal` in [0, 1]: 1 is white, or for HLG the scene's peak."""
    if transfer == _PQ:  # BT.2100's EOTF.
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        return 10_000 / _REFERENCE_WHITE_NITS * ratio ** (8192 / 1305)
    if transfer == _HLG:  # BT.2100's inverse OETF.
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper)
    if transfer == _LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _compute_rgb_to_xyz(primaries: tuple[tuple[float, float], ...]) -> Float[np.ndarray, "3 3"]:
    """Returns the matrix from linear RGB with these `primaries` and a D65 white to CIE XYZ."""
    *columns, white = [[x / y, 1.0, (1 - x - y) / y] for x, y in (*primaries, _D65_WHITE)]
    matrix: np.ndarray = np.transpose(columns)
    scales: np.ndarray = np.linalg.solve(matrix, white)
    return matrix * scales


@functools.lru_cache(8)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns the transform to sRGB, or None if `profile` is invalid or is sRGB already."""
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
        description = ImageCms.getProfileDescription(source)
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK" or not description.startswith("sRGB"):
        return transform
    # Linear and wide-gamut profiles are also named "sRGB...", so the transform is measured. If it
    # only rounds, skipping it saves time and keeps the pixel digests that training runs store.
    colours = np.mgrid[:256:15, :256:15, :256:15].astype(np.uint8).reshape(3, 1, -1).T
    probe = Image.fromarray(colours).convert(mode)
    errors = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(errors).max() > 1 else None
