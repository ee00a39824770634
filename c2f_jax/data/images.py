"""Reading and writing image files."""

import contextlib
import struct
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import UInt8
from PIL import ExifTags, Image, PngImagePlugin

from c2f_jax.errors import InputError, require
from c2f_jax.image.colour import apply_icc_profile, convert_cicp, is_srgb_cicp
from c2f_jax.image.conversion import as_bytes
from c2f_jax.io.decoders import MAX_PIXELS, open_image
from c2f_jax.io.files import InMemoryFile

ImageFile = Path | InMemoryFile

# A private PNG chunk. The capital last letter means unsafe-to-copy, so an editor must drop it.
_MARK_CHUNK = b"cfJX"

_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)
# `ImageOps.exif_transpose` also rewrites the metadata, and fails on some cameras' files.
_ORIENTATION_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_photo(path: ImageFile) -> UInt8[np.ndarray, "H W 3"]:
    """Returns the image at `path` in sRGB, with its EXIF orientation applied, over white."""
    return np.asarray(_decode_image(path))


def read_sketch(path: ImageFile) -> UInt8[np.ndarray, "H W"]:
    """Like `read_photo`, but returns the luma."""
    return np.asarray(_decode_image(path).convert("L"))


def read_side_by_side(path: ImageFile) -> tuple[np.ndarray, np.ndarray]:
    """Returns the left and right halves of `read_photo(path)`: a pair in pix2pix's format."""
    width = (pixels := read_photo(path)).shape[1]
    require(width % 2 == 0, f"{path} is {width} pixels wide; side by side, expected an even width.")
    return pixels[:, : width // 2].copy(), pixels[:, width // 2 :].copy()


def convert_mode(
    image: UInt8[np.ndarray, "H W *C"], mode: str
) -> UInt8[np.ndarray, "H W *channels"]:
    """Returns `image` in Pillow's `mode`: "RGB", or "L", which is the luma of `read_sketch`."""
    has_mode = image.ndim == (3 if mode == "RGB" else 2)
    return image if has_mode else np.asarray(Image.fromarray(image).convert(mode))


def write_image(path: Path, image: ArrayLike, mark: str | None = None) -> None:
    """Writes uint8, or floats in [0, 1]. The only metadata is `mark`; see `outputs.Origin`."""
    pixels = np.asarray(image)
    pil_image = Image.fromarray(pixels if pixels.dtype == np.uint8 else as_bytes(pixels))
    chunks = PngImagePlugin.PngInfo()
    if mark is not None:
        chunks.add(_MARK_CHUNK, mark.encode())
    path.parent.mkdir(parents=True, exist_ok=True)
    # On sketches, run-length matching is 2.5 times as fast as the default, and no larger.
    pil_image.save(path, pnginfo=chunks, compress_type=zlib.Z_RLE)


def read_mark(path: Path) -> str | None:
    """Returns the `mark` that `write_image` stored after the PNG's IHDR chunk, or None."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        header = file.read(128)
        if header[37:41] == _MARK_CHUNK:
            return header[41 : 41 + int.from_bytes(header[33:37])].decode(errors="replace")
    return None


def _decode_image(path: ImageFile) -> Image.Image:
    try:
        with path.open("rb") as file, open_image(file) as image:
            is_16_bit = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
            image.load()
            transpose, cicp = _get_transpose(image), _read_cicp(image, file)
            if image.mode[0] in "IF":
                image = _quantize_grey(image, path)
            elif is_16_bit and image.format in ("PNG", "TIFF"):  # Pillow has kept the high bytes.
                _require_full_range(np.asarray(image.convert("RGB")).max() / 255, path)
            image = _convert_to_srgb(image, file, cicp)
    except InputError:
        raise
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise InputError(f"{path} has more than {limit}; scale it down.") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} cannot be read as an image; save it as JPEG or PNG.") from None
    except _DECODER_ERRORS as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{path} cannot be read as an image ({cause}); save it again.") from error
    return image if transpose is None else image.transpose(transpose)


def _get_transpose(image: Image.Image) -> Image.Transpose | None:
    try:
        return _ORIENTATION_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DECODER_ERRORS:
        return None  # Image viewers also ignore an unreadable orientation.


def _quantize_grey(image: Image.Image, path: ImageFile) -> Image.Image:
    """Returns an 8-bit version of an integer or float grey `image`, scaled by its bit depth."""
    levels, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = 12 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else 16
    white = 1 if image.mode == "F" else 2**bits - 1
    normalized = levels / np.float32(white)
    require(
        bool(normalized.min() >= -0.1 and normalized.max() <= 1.1),
        f"{path} has values from {levels.min():g} to {levels.max():g}, where black is 0 and white "
        f"{white}; save it with 8 bits.",
    )
    _require_full_range(1 if image.mode == "F" else normalized.max(), path)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # WhiteIsZero
        normalized = 1 - normalized
    grey = Image.fromarray(
        as_bytes(np.where(levels == image.info.get("transparency"), 1, normalized))
    )
    grey.info["icc_profile"] = image.info.get("icc_profile")
    return grey


def _require_full_range(max_value: float, path: ImageFile) -> None:
    require(
        not 0 < max_value <= 0.25,
        f"{path} has 16 bits but uses 14 or fewer, so its white level is unknown; rescale its "
        "values, or save it with 8 bits.",
    )


def _read_cicp(image: Image.Image, file: IO[bytes]) -> tuple[int, int] | None:
    """Returns the CICP codes for the primaries and the transfer function, if `file` has them."""
    import pi_heif

    nclx = image.info.get("nclx_profile")
    if image.format == "AVIF":  # Pillow omits the codes, but libheif parses the same container.
        file.seek(0)
        with contextlib.suppress(*_DECODER_ERRORS):  # It rejects some files that libavif reads.
            nclx = pi_heif.open_heif(file).info.get("nclx_profile")
    elif image.format == "PNG":  # Pillow skips the cICP chunk.
        file.seek(8)
        while (header := file.read(8))[4:] not in (b"IDAT", b""):
            if header[4:] == b"cICP":
                return struct.unpack("2B", file.read(2))
            file.seek(file.tell() + int.from_bytes(header[:4]) + 4)
    return nclx and (nclx["color_primaries"], nclx["transfer_characteristics"])


def _convert_to_srgb(
    image: Image.Image, file: IO[bytes], cicp: tuple[int, int] | None
) -> Image.Image:
    """Returns `image` in sRGB, by its ICC profile or else `cicp`, composited over white."""
    import pi_heif

    profile, alpha, is_heif = image.info.get("icc_profile"), None, image.format == "HEIF"
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        image = apply_icc_profile(image, profile)
    elif cicp and not is_srgb_cicp(*cicp):
        file.seek(0)
        # Pillow keeps only 8 bits, at which HDR shows banding.
        source = pi_heif.open_heif(file, convert_hdr_to_8bit=False) if is_heif else image
        pixels = np.atleast_3d(np.asarray(source))
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
        image = Image.fromarray(convert_cicp(pixels, *cicp))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image
