"""The exemplar pairs from whose patches the fine stage reconstructs a sketch."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from c2f_jax.errors import require
from c2f_jax.fine.grid import Grid
from c2f_jax.fine.settings import FineSettings
from c2f_jax.image.conversion import as_float, convert_channels
from c2f_jax.runtime.concrete import require_finite


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bank:
    """Aligned photos and their sketches. A pytree, so it can be traced and differentiated.

    Attributes:
        photos: Compared with the input photo, to select and weight patches.
        sketches: The source of the output's patches. Grey sketches have no channel axis.
        features: Whether both hold features, of any sign and channel count, instead of pixels.
    """

    photos: Float[Array, "M H W C"]
    sketches: Float[Array, "M H W *C"]
    features: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def from_images(cls, photos: ArrayLike, sketches: ArrayLike) -> "Bank":
        """Builds a bank from floats in [0, 1], or from unsigned integers over their full range.

        Args:
            photos: [M, H, W] if grey, or [M, H, W, 3].
            sketches: [M, H, W] if grey, or [M, H, W, 3].
        """
        photos, sketches = as_float(photos, "photos"), as_float(sketches, "sketches")
        for name, images in (("sketches", sketches), ("photos", photos)):
            # A last axis of 4 or less would be a single image's channels, misread as its width.
            require(
                images.shape[3:] in ((1,), (3,)) or (images.ndim == 3 and images.shape[2] > 4),
                f"{name} has shape {images.shape}; expected a stack of images, [M, H, W] or "
                "[M, H, W, 3]. For other channel counts, use Bank.from_features.",
            )
        is_grey = sketches.shape[3:] == (1,)
        return cls._from_pairs(photos, sketches[..., 0] if is_grey else sketches, features=False)

    @classmethod
    def from_features(cls, photos: ArrayLike, sketches: ArrayLike) -> "Bank":
        """Builds a bank from any finite floats. `refine` then takes features with these channels.

        Args:
            photos: [M, H, W] or [M, H, W, C].
            sketches: [M, H, W] or [M, H, W, C], where C may differ from that of `photos`.
        """
        photos, sketches = as_features(photos, "photos"), as_features(sketches, "sketches")
        return cls._from_pairs(photos, sketches, features=True)

    @classmethod
    def _from_pairs(cls, photos: ArrayLike, sketches: ArrayLike, *, features: bool) -> "Bank":
        photos, sketches = jnp.asarray(photos), jnp.asarray(sketches)
        require(
            {photos.ndim, sketches.ndim} <= {3, 4}
            and photos.shape[:3] == sketches.shape[:3]
            and min(photos.size, sketches.size) > 0,
            f"photos has shape {photos.shape} and sketches {sketches.shape}; expected one or more "
            "sketches, and a photo of the same size for each sketch, [M, H, W] or [M, H, W, C].",
        )
        return cls(photos.reshape(*sketches.shape[:3], -1), sketches, features)

    def get_sides(self, photo_channels: int | None = None) -> dict[str, Float[Array, "M H W C"]]:
        """Returns "sketch" and "photo" exemplars, the latter with at most `photo_channels`."""
        channels = min(photo_channels or self.photos.shape[-1], self.photos.shape[-1])
        return {
            "sketch": self.sketches.reshape(*self.sketches.shape[:3], -1),
            "photo": convert_channels(self.photos, channels),
        }


def as_features(values: ArrayLike, name: str) -> np.ndarray | jax.Array:
    """Returns `values` as finite floats of 32 bits or more. `uint8` and `uint16` map to [0, 1]."""
    array = values if isinstance(values, jax.Array) else np.asarray(values)
    if array.dtype in (np.uint8, np.uint16):
        return as_float(array)
    require_finite(array, name)
    return array.astype(jnp.result_type(array, jnp.float32), copy=False)


def grid_for(bank: Bank, settings: FineSettings) -> Grid:
    """Returns the patch grid that `refine` uses. Its `shape` is that of an alpha or beta map."""
    grid = Grid.from_shape(bank.sketches.shape[1:], settings.patch_size, settings.overlap)
    for name in ("alpha", "beta", "keep"):
        grid.check_map(getattr(settings, name), f"fine.{name}")
    return grid
