"""Conversions between dtypes, value ranges and channel layouts of images."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, UInt8

from c2f_jax.errors import require
from c2f_jax.runtime.concrete import get_value_range, is_traced

Pixels = TypeVar("Pixels", np.ndarray, jax.Array)
Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def as_float(images: Pixels, name: str = ...) -> Pixels: ...
@overload
def as_float(images: ArrayLike, name: str = ...) -> np.ndarray | jax.Array: ...
def as_float(images: ArrayLike, name: str = "the image") -> np.ndarray | jax.Array:
    """Returns `images` as floats in [0, 1]. uint8 and uint16 are divided by their maximum.

    Every public function converts its images with this. It raises `InputError`, naming the argument
    `name`, for any other dtype, and for floats outside [-0.5, 1.5] unless they are being traced.
    """
    pixels = images if isinstance(images, jax.Array) else np.asarray(images)
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels.astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)
    require(
        jax.dtypes.issubdtype(pixels.dtype, np.floating),
        f"{name} has dtype {pixels.dtype}; give floats in [0, 1] or uint8.",
    )
    if not is_traced(pixels) and pixels.size:
        low, high = get_value_range(pixels)
        # The tolerance admits overshoot from resampling, but rejects [0, 255] and [-1, 1].
        require(
            low >= -0.5 and high <= 1.5,
            f"{name} has values from {low:.4g} to {high:.4g}; give finite floats in [0, 1].",
        )
    return pixels.astype(np.float32) if pixels.dtype.itemsize < 4 else pixels


def convert_image_arguments(*names: str) -> Callable[[Function], Function]:
    """Returns a decorator that applies `as_float` to arguments `names`. Use it outside `jit`."""

    def wrap_function(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call_with_floats(*arguments: Any, **options: Any) -> Any:
            bound = signature.bind(*arguments, **options)
            bound.arguments.update({name: as_float(bound.arguments[name], name) for name in names})
            return function(*bound.args, **bound.kwargs)

        return cast(Function, call_with_floats)

    return wrap_function


def as_bytes(images: ArrayLike) -> UInt8[np.ndarray, "..."]:
    """Returns floats in [0, 1] quantised to uint8. Values outside that range are clipped."""
    return np.rint(np.clip(np.asarray(images), 0, 1) * 255).astype(np.uint8)


def coerce_bytes(images: np.ndarray, name: str) -> UInt8[np.ndarray, "..."]:
    """Returns `images` as uint8, from any dtype that `as_float` accepts."""
    return images if images.dtype == np.uint8 else as_bytes(as_float(images, name))


def as_image(image: ArrayLike) -> UInt8[np.ndarray, "H W *C"]:
    """Returns one image as uint8, [H, W] or [H, W, 3]. RGBA is composited over white."""
    pixels = np.asarray(image)
    require(
        pixels.size > 0 and pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,), (4,)),
        f"image has shape {pixels.shape}; give one image, as [H, W] or [H, W, 3].",
    )
    if pixels.shape[2:] == (4,):
        pixels = blend_over_white(as_float(pixels, "image"))
    pixels = coerce_bytes(pixels, "image")
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def as_photos(photo: Pixels) -> tuple[Pixels, bool]:
    """Returns `photo` as float32 [B, H, W, 3], and whether it had no batch axis."""
    pixels = as_float(photo, "photo").astype(np.float32)
    if pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] not in (1, 3, 4)):
        require(
            pixels.ndim == 2 or len(pixels) != 3,
            f"photo has shape {photo.shape}, which may be one image or three; give one as "
            "[H, W, 3], and three grey ones as [3, H, W, 1].",
        )
        pixels = pixels[..., None]
    require(
        pixels.ndim in (3, 4) and pixels.shape[-1] in (1, 3, 4) and pixels.size > 0,
        f"photo has shape {photo.shape}; give [H, W], [H, W, 3], or a batch of either.",
    )
    pixels = blend_over_white(pixels) if pixels.shape[-1] == 4 else pixels
    return convert_channels(pixels, 3).reshape(-1, *pixels.shape[-3:-1], 3), pixels.ndim == 3


def as_grey(images: Pixels) -> Pixels:
    """Returns the [B, H, W] luma of float `images`, which are [B, H, W] or [B, H, W, 3]."""
    return images if images.ndim == 3 else convert_channels(images, 1)[..., 0]


def convert_channels(images: Pixels, channels: int) -> Pixels:
    """Returns [..., 1] or [..., 3] floats with 1 channel (BT.601 luma) or 3 (repeated)."""
    if images.shape[-1] == channels:
        return images
    if channels == 3:
        return images.repeat(3, axis=-1)
    red, green, blue = images[..., :1], images[..., 1:2], images[..., 2:]
    # Equals 0.299 R + 0.587 G + 0.114 B, and is exact where R = G = B.
    return green + 0.299 * (red - green) + 0.114 * (blue - green)


def blend_over_white(images: Pixels) -> Pixels:
    """Returns RGBA floats composited over white, as RGB."""
    return 1 + images[..., 3:] * (images[..., :3] - 1)


def tile_images(rows: Sequence[Sequence[ArrayLike]]) -> Float[np.ndarray, "height width 3"]:
    """Returns one RGB image that tiles `rows` of equally sized grey or colour images."""
    cells = [[convert_channels(np.atleast_3d(as_float(image)), 3) for image in row] for row in rows]
    return np.vstack([np.hstack(row) for row in cells])
