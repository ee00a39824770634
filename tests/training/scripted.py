"""A phase whose steps and scores are scripted, so that tests of the loop compile no network."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from c2f_jax.inference import serialization
from c2f_jax.training import loop, run
from c2f_jax.training.gan import StepMetrics

SCORES = {10: 0.3, 20: 0.9, 30: 0.5, 40: 0.4, 50: 0.6, 60: 0.95}


class State(NamedTuple):
    step: jax.Array
    averaged: dict
    discriminator: None = None


def get_model_step(model):
    """Returns the step whose weights `model` has."""
    return int(model.params["step"])


@dataclasses.dataclass(frozen=True)
class ScriptedPhase:
    """Its only weight is the step number, which becomes infinite after `SCORES` ends."""

    steps: range
    base: object = dataclasses.field(compare=False)

    name = method = "coarse"
    weights = constants = None

    @staticmethod
    def init_state(_):
        return State(jnp.int32(0), {"step": jnp.float32(0)})

    @staticmethod
    def run_step(state, *_):
        step = state.step + 1
        return State(step, {"step": jnp.where(step > max(SCORES), jnp.inf, step)}), StepMetrics(
            {}, {}, {}
        )

    def make_model(self, params):
        return dataclasses.replace(self.base, params=params)


def install(monkeypatch):
    """Makes `train` run `ScriptedPhase`. The dataset must stay the same."""
    make_first_phase, split_dataset, cache = run._make_first_phase, run.split_dataset, {}

    def make_scripted_phase(config, splits, model, *args):
        phase, sources = make_first_phase(config, splits, model, *args)
        return ScriptedPhase(phase.steps, model), sources

    def split_once(*args, **kwargs):
        if not cache:
            cache["splits"] = split_dataset(*args, **kwargs)
        return dataclasses.replace(cache["splits"], notes=[])

    def get_score(self, model, *_):
        return SCORES.get(get_model_step(model)) if self._keeps_best else None

    monkeypatch.setattr(run, "_make_first_phase", make_scripted_phase)
    monkeypatch.setattr(run, "split_dataset", split_once)
    monkeypatch.setattr(loop.TrainLoop, "_validate_model", get_score)
    monkeypatch.setattr(serialization, "_match_networks", lambda model: model)
