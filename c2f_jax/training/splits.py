"""From a dataset to a run's pairs: split, aligned, and with no duplicate of a held-out photo."""

import dataclasses
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from jaxtyping import Bool

from c2f_jax.data.dataset import (
    Dataset,
    Example,
    get_common_size,
    has_colour_targets,
    split_validation,
)
from c2f_jax.errors import format_names, require
from c2f_jax.faces import duplicates
from c2f_jax.faces.aligner import Aligner, estimate_pair_alignment
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.training.config import DataSettings

# Published splits contain a few accidental duplicates. More indicate a mistake in the split.
_MAX_LEAKED_FRACTION = 0.05


@dataclasses.dataclass(frozen=True)
class Splits:
    """A run's examples.

    Attributes:
        training: The pairs that the networks and the bank are trained on.
        validation: The pairs that select the best checkpoint.
        photos: The training photos without sketches.
        template: The alignment of the pairs.
        hash_bits: Those of the photos in `training` and `photos`, for the model's provenance.
        notes: Messages for the user about the run's data.
    """

    training: list[Example]
    validation: list[Example]
    photos: list[Example]
    template: AlignmentTemplate
    hash_bits: duplicates.HashBits
    notes: list[str]

    @property
    def photo_digests(self) -> frozenset[str]:
        """The digests of the photos in `training` and `photos`."""
        return frozenset(example.photo_digest for example in self.training + self.photos)


def split_dataset(
    dataset: Dataset, settings: DataSettings, default: AlignmentTemplate, *, as_given: bool
) -> Splits:
    """Splits and aligns `dataset`.

    Args:
        dataset: The pairs and photos.
        settings: The config's `data` section.
        default: The template for faces that share no alignment.
        as_given: Whether to keep the pairs grey, align and drop none, and ignore the dataset's
            validation split, as runs that began before format 4 do.
    """
    require(bool(dataset.train), "the dataset has no training pairs; it needs a train/ directory.")
    size = (settings.height, settings.width) if settings.height else None
    default = default.resize_to(size or default.size)
    to_align = [] if settings.whole else [e for e in dataset.train if not e.whole]
    aligner = estimate_pair_alignment(to_align or dataset.train, default)
    training, validation = (
        (dataset.train, dataset.validation)
        if dataset.validation and not as_given
        else split_validation(dataset.train, settings.validation_share)
    )
    photo_count = min(settings.most_photos, len(dataset.photos))
    indices = np.linspace(0, len(dataset.photos) - 1, photo_count).astype(int)
    photos, has_faces = [dataset.photos[i] for i in indices], aligner.template.eyes is not None
    fingerprints = duplicates.compute_fingerprints(training + photos, faces=has_faces)
    hash_bits, notes = duplicates.compute_hash_bits(fingerprints), []
    if not as_given:
        leaked = _find_leaks(dataset, training + photos, validation, hash_bits, has_faces)
        if names := format_names((e.name for e in compress(training, leaked)), 50):
            notes.append(f"Not trained on, as duplicates of test or validation photos: {names}.")
        photos, hash_bits = list(compress(photos, ~leaked[len(training) :])), hash_bits[~leaked]
        training = list(compress(training, ~leaked))
        require(bool(training), "all photos are duplicates of one; add photos of other people.")

    pairs = [replace(e, whole=e.whole or settings.whole) for e in training + validation]
    if to_align:
        pairs, template = _align_pairs(pairs, aligner, size, as_given or settings.aligned, notes)
    else:
        template = default if has_faces else AlignmentTemplate(default.size, None)
    colour = not as_given and (
        settings.targets == "colour"
        or (settings.targets == "auto" and has_colour_targets(pairs, reverse=settings.reverse))
    )
    notes += ["The targets contain colour, so the model draws in colour."] * colour

    def apply_settings(example: Example, style: str) -> Example:
        return replace(
            example, style=style, reverse=settings.reverse, colour=colour, paper=settings.paper
        )

    pairs = [apply_settings(example, example.style or settings.style) for example in pairs]
    pairs = [pair if pair.whole else replace(pair, repeats=settings.repeats) for pair in pairs]
    photos = [apply_settings(example, settings.style) for example in photos]
    training, validation = pairs[: len(training)], pairs[len(training) :]
    return Splits(training, validation, photos, template, hash_bits, notes)


def _align_pairs(
    pairs: list[Example],
    aligner: Aligner,
    size: tuple[int, int] | None,
    is_aligned: bool,
    notes: list[str],
) -> tuple[list[Example], AlignmentTemplate]:
    """Returns `pairs`, aligned unless they are `whole`, and their template. Appends to `notes`."""
    faces, template = [e for e in pairs if not e.whole], aligner.template
    if is_aligned:
        template = template if aligner.consistent else AlignmentTemplate(template.size, None)
    else:
        faces, alignment_notes = aligner.align_pairs(faces)
        notes += alignment_notes
    size = size or (template.size if any(e.alignment for e in faces) else get_common_size(faces))
    aligned = iter(faces)
    return [e if e.whole else next(aligned) for e in pairs], template.resize_to(size)


def _find_leaks(
    dataset: Dataset,
    training: Sequence[Example],
    validation: Sequence[Example],
    hash_bits: duplicates.HashBits,
    has_faces: bool,
) -> Bool[np.ndarray, " training"]:
    """Returns whether each training photo duplicates a held-out one. Raises if too many do."""
    leaked = np.zeros(len(training), bool)
    for split, held_out in (("test", dataset.test), ("validation", validation)):
        digests = [np.array([e.photo_digest for e in side], str) for side in (held_out, training)]
        fingerprints = duplicates.compute_fingerprints(held_out, faces=has_faces)
        matches = duplicates.find_duplicates(fingerprints, hash_bits)
        matches = matches | (digests[0][:, None] == digests[1])
        names = [example.name for example in compress(held_out, matches.any(1))]
        is_users_split = split == "test" or bool(dataset.validation)
        require(
            not is_users_split or len(names) <= _MAX_LEAKED_FRACTION * len(held_out),
            f"the {split} photos {format_names(names)} are training photos too, or duplicates of "
            "them; drop them from one split.",
        )
        leaked |= matches.any(0)
    return leaked
