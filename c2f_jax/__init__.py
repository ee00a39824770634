"""Face sketch synthesis from coarse to fine, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from c2f_jax import qp
from c2f_jax.errors import InputError
from c2f_jax.faces import align_faces
from c2f_jax.fine.bank import Bank, grid_for
from c2f_jax.fine.index import index_bank
from c2f_jax.fine.pipeline import Refinement
from c2f_jax.fine.refine import (
    find_candidates,
    refine,
    refine_in_detail,
)
from c2f_jax.fine.settings import FineSettings
from c2f_jax.fine.terms import Cost, Fit, Overlap, Term, paper_terms
from c2f_jax.inference.model import Model
from c2f_jax.inference.rendering import Drawing, draw
from c2f_jax.inference.serialization import load

if TYPE_CHECKING:
    from c2f_jax.training.config import read_config
    from c2f_jax.training.run import train

# Training's libraries take seconds to import, so these names are imported on first use.
_LAZY_MODULES = {"read_config": "c2f_jax.training.config", "train": "c2f_jax.training.run"}

__all__ = [
    "Bank",
    "Cost",
    "Drawing",
    "FineSettings",
    "Fit",
    "InputError",
    "Model",
    "Overlap",
    "Refinement",
    "Term",
    "align_faces",
    "draw",
    "find_candidates",
    "grid_for",
    "index_bank",
    "load",
    "paper_terms",
    "qp",
    "read_config",
    "refine",
    "refine_in_detail",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)
