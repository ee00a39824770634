"""Both stages in `jax.export`'s format, for CPU, CUDA and TPU."""

import functools

import jax
import numpy as np
from jaxtyping import Array

from c2f_jax.errors import require
from c2f_jax.inference.model import Model
from c2f_jax.runtime.batching import map_batch
from c2f_jax.runtime.cpu import traced_for

PLATFORMS = ("cpu", "cuda", "tpu")


def as_stablehlo(
    model: Model, *, method: str = "c2f", style: str | None = None, training_images: bool = False
) -> bytes:
    """Returns `model.apply` for `jax.export.deserialize`. It maps [B, H, W, 3] floats to sketches.

    Raises `InputError` if the program would hold real training images, unless `training_images`.
    """
    uses_bank = model.has_fine_stage(method, style) or model.get_method(method, style).needs_bank
    require(
        training_images or not (model.provenance.has_real_exemplars and uses_bank),
        "this model's fine stage holds its training images; give --training_images to export "
        "those too, or --method=coarse to omit it.",
    )
    apply = functools.partial(model.apply, model.params, method=method, style=style, clip=True)

    def sketch_on_platform(platform: str, photos: Array) -> Array:
        with traced_for(platform):
            return map_batch(apply, photos)

    def sketch_photos(photos: Array) -> Array:
        cpu, gpu = (functools.partial(sketch_on_platform, name) for name in ("cpu", "gpu"))
        return jax.lax.platform_dependent(photos, cpu=cpu, default=gpu)

    photos = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("B"), *model.size, 3), np.float32)
    return bytes(jax.export.export(jax.jit(sketch_photos), platforms=PLATFORMS)(photos).serialize())
