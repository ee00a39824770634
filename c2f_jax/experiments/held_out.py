"""Selecting the pairs that a model may be scored on: aligned, and not in its training data."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from c2f_jax.data.dataset import Dataset, Example
from c2f_jax.errors import format_names, require
from c2f_jax.faces import duplicates
from c2f_jax.faces.aligner import estimate_pair_alignment
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.conversion import as_bytes, convert_channels
from c2f_jax.inference.model import Model
from c2f_jax.runtime.threads import map_in_threads


def select_test_pairs(model: Model, dataset: Dataset, **options: Any) -> tuple[str, list[Example]]:
    """Returns the split's name and its pairs: the test split, or else the validation pairs.

    Args:
        model: Pairs that it was trained on raise `InputError`.
        dataset: The source of the pairs.
        **options: `aligned` or `whole` skips alignment. `style` is assigned to pairs without one.
    """
    if not dataset.test:
        return "held-out", select_validation_pairs(model, dataset, **options)
    return "test", _prepare_examples(model, dataset.test, **options)


def select_validation_pairs(model: Model, dataset: Dataset, **options: Any) -> list[Example]:
    """Returns the validation split, or else the training pairs that `model` was not trained on."""
    digests = model.provenance.photo_digests
    examples = dataset.validation or [e for e in dataset.train if e.photo_digest not in digests]
    require(bool(examples), "the model was trained on every pair; set data.validation_share.")
    return _prepare_examples(model, examples, len(dataset.train), **options)


def align_examples(
    examples: Sequence[Example], default: AlignmentTemplate, total_count: int = 0
) -> list[Example]:
    """Aligns `examples` to their own template if they share one, and otherwise to `default`.

    `whole` examples are unchanged. `total_count` is the size of the set that they were taken from.
    """
    if not (faces := [example for example in examples if not example.whole]):
        return list(examples)
    aligned, notes = estimate_pair_alignment(faces, default).align_pairs(faces, total_count)
    for note in notes:
        print(note, file=sys.stderr)
    return aligned + [example for example in examples if example.whole]


def _prepare_examples(
    model: Model,
    examples: Sequence[Example],
    total_count: int = 0,
    *,
    aligned: bool = False,
    whole: bool = False,
    style: str | None = None,
) -> list[Example]:
    _reject_training_photos(model, examples)
    examples = [
        dataclasses.replace(e, whole=e.whole or whole, style=e.style or style or "")
        for e in examples
    ]
    if not aligned and model.template.eyes is not None:
        examples = align_examples(examples, model.template, total_count)
    colour = model.channels == 3
    return [dataclasses.replace(e, reverse=model.reverse, colour=colour) for e in examples]


def _reject_training_photos(model: Model, examples: Sequence[Example]) -> None:
    hash_bits, digests = model.provenance.hash_bits, model.provenance.photo_digests
    if hash_bits is None:  # Formats 1 and 2 store none, but their banks hold the training photos.
        photos = as_bytes(convert_channels(np.asarray(model.require_bank().photos), 3))
        face = model.template.eyes is not None
        bank_prints = map_in_threads(lambda x: duplicates.compute_fingerprint(x, face=face), photos)
        hash_bits = duplicates.compute_hash_bits(np.stack(bank_prints))
    fingerprints = duplicates.compute_fingerprints(examples, faces=bool(hash_bits[:, 0].any()))
    matches = zip(examples, duplicates.find_duplicates(fingerprints, hash_bits), strict=True)
    names = format_names(e.name for e, match in matches if match.any() or e.photo_digest in digests)
    require(not names, f"the model was trained on the photos {names}, or on copies; remove them.")
