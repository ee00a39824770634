"""Doubles the size of a colour image, with detail from the patches of another image.

python examples/super_resolution.py
"""

import einops
import numpy as np
import skimage

import c2f_jax

SIDE = 64


def downsample_2x(image: np.ndarray) -> np.ndarray:
    """Returns `image` at half its size."""
    return skimage.transform.downscale_local_mean(image, (2, 2, 1))


def upsample_2x(small: np.ndarray) -> np.ndarray:
    """Returns `small` at twice its size, by bicubic interpolation."""
    return skimage.transform.resize(small, (SIDE, SIDE, 3), order=3, mode="edge")


def filter_high_pass(small: np.ndarray) -> np.ndarray:
    """Returns a high-pass filter of `small`, so that an edge matches an edge of any colour."""
    return 3 * (small - skimage.filters.gaussian(small, 0.5, channel_axis=-1))


def main() -> dict[str, float]:
    """Returns each method's PSNR, in decibels, on an image that is not in the bank."""
    source = skimage.data.coffee()[:384, :448] / 255
    tiles = skimage.util.view_as_blocks(source, (SIDE, SIDE, 3)).reshape(-1, SIDE, SIDE, 3)
    sharp = np.concatenate([tiles, 1 - tiles.swapaxes(1, 2)])  # Negatives double the bank.
    # The bank pairs each small pixel with bicubic's residual in its 2x2x3 values, as 12 channels.
    keys = np.stack([filter_high_pass(downsample_2x(x)) for x in sharp])
    values = np.stack([x - upsample_2x(downsample_2x(x)) for x in sharp])
    values = einops.rearrange(values, "m (h y) (w x) c -> m h w (y x c)", y=2, x=2)
    bank = c2f_jax.Bank.from_features(keys, values)

    target = skimage.data.astronaut()[80 : 80 + SIDE, 190 : 190 + SIDE] / 255
    small = downsample_2x(target)
    # There is no draft of the detail, so alpha is 0 and only the photo side is searched.
    settings = c2f_jax.FineSettings(
        alpha=0.0, search="photo", patch_size=3, overlap=2, candidates=24, ridge=0.05
    )
    detail = c2f_jax.refine(filter_high_pass(small), np.zeros_like(values[0]), bank, settings)
    residual = einops.rearrange(np.asarray(detail), "h w (y x c) -> (h y) (w x) c", y=2, x=2)
    results = {"bicubic": upsample_2x(small), "refined": upsample_2x(small) + residual}
    return {name: skimage.metrics.peak_signal_noise_ratio(target, x) for name, x in results.items()}


if __name__ == "__main__":
    for name, psnr in main().items():
        print(f"{name}: {psnr:.2f} dB")
