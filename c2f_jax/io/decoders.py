"""Pillow's decoders: which are used, their file extensions, and their limit on image size."""

import contextlib
import contextvars
import functools
import importlib
import types
from collections.abc import Iterator
from typing import IO, Any

from PIL import Image

MAX_PIXELS = 250_000_000  # Pillow's own limit is below a 200-megapixel phone's photos.
# An allowlist, because Pillow would pass PostScript, for example, to an external interpreter.
_PLUGINS = ("Jpeg", "Png", "Bmp", "Gif", "Ppm", "WebP", "Tiff", "Avif")
_FORMATS = (*(plugin.upper() for plugin in _PLUGINS), "HEIF")

_is_decoding = contextvars.ContextVar("is_decoding", default=False)
_check_pillow_limit = Image._decompression_bomb_check


@functools.cache
def get_image_suffixes() -> frozenset[str]:
    """Returns the lower-case extensions, such as ".hif", that the decoders in use declare."""
    _register_decoders()
    # `Image.registered_extensions()` would also import all of Pillow's other plugins.
    return frozenset(suffix for suffix, name in list(Image.EXTENSION.items()) if name in _FORMATS)


@contextlib.contextmanager
def open_image(file: IO[bytes]) -> Iterator[Image.Image]:
    """Yields `Image.open(file)`, with `MAX_PIXELS` as the size limit for this thread and block.

    `Image.MAX_IMAGE_PIXELS` is process-wide, so it is neither changed nor consulted. A larger image
    raises `Image.DecompressionBombError`.
    """
    _register_decoders()
    token = _is_decoding.set(True)
    try:
        image: Any = Image.open(file, formats=_FORMATS)
        if image.format == "AVIF":  # Its plugin passes the process-wide limit to libavif itself.
            get_frame = image._decoder.get_frame
            image._decoder = types.SimpleNamespace(get_frame=lambda i, _: get_frame(i, MAX_PIXELS))
        yield image
    finally:
        _is_decoding.reset(token)


@functools.cache
def _register_decoders() -> None:
    import pi_heif

    for plugin in _PLUGINS:
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    # Pillow has no limit per call, and its plugins call this function while they parse headers.
    Image._decompression_bomb_check = _check_image_size


def _check_image_size(size: tuple[int, int], **options: Any) -> None:
    """Applies `MAX_PIXELS` inside `open_image`, and Pillow's own check everywhere else."""
    if not _is_decoding.get():
        _check_pillow_limit(size, **options)
    elif size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
