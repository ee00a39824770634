"""Writing a test database: jittered variants of each input's sketch, and their manifest."""

import collections
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from c2f_jax.data.images import read_photo, read_sketch
from c2f_jax.data.output_plan import OutputPlan
from c2f_jax.data.pairing import parse_identity
from c2f_jax.errors import prefix_errors
from c2f_jax.express.canvas import jitter_bytes, sketch_bytes
from c2f_jax.express.jitter import BOUNDARIES, compute_default_d, draw_displacements
from c2f_jax.express.manifest import Entry, open_manifest, resolve_identities
from c2f_jax.faces.aligner import Aligner
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.io.failures import FailureLog
from c2f_jax.runtime.threads import CPU_COUNT


@dataclasses.dataclass(frozen=True)
class DatabaseSettings:
    """The settings of `write_database`.

    Attributes:
        variant_count: The number of sketches per input, written to v1/, v2/ and so on.
        seed: Determines the displacements, together with the input's name and the variant.
        d: The displacement scale, or None for `compute_default_d` of each image.
        filter_options: `blur` and `gain` for `sketch_bytes`. Empty if the inputs are sketches.
        max_pending: The maximum number of sketches that wait in memory to be written.
    """

    variant_count: int
    seed: int
    d: int | None
    filter_options: dict[str, float]
    max_pending: int


def write_database(
    source: Path,
    directory: Path,
    settings: DatabaseSettings,
    estimate_alignment: Callable[..., Aligner],
    failures: FailureLog,
) -> int:
    """Writes the variants of the images in `source` to `directory`, and returns their number.

    `estimate_alignment(read, files, template)` returns the aligner for the inputs. An input that
    cannot be used is reported to `failures`, and skipped.
    """
    variants = {number: f"v{number}" for number in range(1, settings.variant_count + 1)}
    plan = OutputPlan("express", source, directory, list(variants.values()))
    identities, options = resolve_identities(source, plan.inputs), settings.filter_options
    read = read_photo if options else read_sketch
    aligner = estimate_alignment(read, list(plan.inputs), AlignmentTemplate.make_standard())

    def prepare_input(file: Path) -> tuple[np.ndarray, int, list[np.ndarray]]:
        image, key = read(file), parse_identity(plan.inputs[file])
        with prefix_errors(file):
            image = aligner.align_image(image)
            d = settings.d or compute_default_d(image.shape[:2])
            size, seed = image.shape[:2], settings.seed
            shifts = [draw_displacements(size, d, seed=seed, name=key, variant=n) for n in variants]
        return sketch_bytes(image, **options) if options else image, d, shifts

    def generate_variants() -> Iterator[tuple[Path, np.ndarray, Entry]]:
        for file, (sketch, d, all_shifts) in failures.map_successful(prepare_input, plan.inputs):
            shared = {"identity": identities[file], "source": plan.inputs[file].as_posix(), "d": d}
            for number, shifts in zip(variants, all_shifts, strict=True):
                name = f"{variants[number]}/{plan.names[file].as_posix()}"
                entry = {"file": name, "variant": number, "seed": settings.seed} | shared | options
                entry |= zip(BOUNDARIES, shifts.tolist(), strict=True)
                yield file, jitter_bytes(sketch, shifts), entry

    pending: collections.deque[tuple[Future[None], Entry]] = collections.deque()
    count = 0
    # PNG compression dominates the time, and releases the GIL.
    with open_manifest(directory) as add_entry, ThreadPoolExecutor(CPU_COUNT) as pool:

        def wait_for_writes(max_pending: int) -> None:
            while len(pending) > max_pending:
                pending[0][0].result()
                add_entry(pending.popleft()[1])

        try:
            for file, sketch, entry in generate_variants():
                path = directory / str(entry["file"])
                pending.append(
                    (pool.submit(plan.get_origin(file).write_image, path, sketch), entry)
                )
                wait_for_writes(settings.max_pending - 1)
                count += 1
            wait_for_writes(0)
        finally:
            # After an error or an interrupt, the manifest still lists every file that was written.
            for future, entry in pending:
                if future.exception() is None:
                    add_entry(entry)
    return count
