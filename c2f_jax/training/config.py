"""A run's settings, as an editable `ConfigDict` and as a validated `TrainConfig`."""

import dataclasses
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_collections

from c2f_jax.coarse import schedules
from c2f_jax.coarse.discriminator import DiscriminatorSettings
from c2f_jax.coarse.generator import GeneratorSettings
from c2f_jax.coarse.losses import DEFAULT_WEIGHTS, LOSSES, LossSettings, make_custom_loss
from c2f_jax.data.augment import AugmentSettings
from c2f_jax.data.dataset import LAYOUTS
from c2f_jax.errors import InputError, format_names, require, require_choice
from c2f_jax.fine.settings import FineSettings
from c2f_jax.io.files import parse_local_path
from c2f_jax.settings import replace_settings
from c2f_jax.style_transfer.network import MIN_SIDE, StyleTransferSettings
from c2f_jax.training.exemplars import BankSettings
from c2f_jax.training.optimizers import OptimizerSettings, is_transformation
from c2f_jax.training.parts import Parts

# A wheel carries configs/ inside the package. A checkout has it beside the package.
_PACKAGE = Path(__file__).parents[1]
_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_SEGMENTATION_KEYS = {"cut_out", "sees_background"}
PRESETS = {path.stem: path for path in sorted(_CONFIGS.glob("*.py"))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings:
    """How the pairs are read.

    Attributes:
        layout: "side_by_side" for files with the input on the left and the target on the right.
            "auto" recognises every other layout by its directory names.
        height: With `width`, the size that pairs are scaled and cropped to. At 0 they keep their
            size, which they must then share.
        width: See `height`.
        validation_share: The fraction of the training pairs held out to select the checkpoint,
            if the dataset has no validation split.
        aligned: Whether to skip face alignment, and use the pairs as they are.
        reverse: Whether to swap inputs and targets, and so predict photos from sketches.
        targets: "grey", "colour", or "auto" for colour unless the targets are nearly grey.
        style: The style name of pairs that have none, if the model has styles.
        whole: Whether pairs stay unaligned and at their own sizes, as FS2K's always do. Each step
            then crops `height` by `width`, or 200x250. They do not enter the bank.
        paper: If above 0, the grey level, up to 1, that each sketch's paper is normalised to.
        most_photos: The maximum number of unpaired photos that are used.
        repeats: Samples per epoch of each aligned pair. Whole pairs and photos have 1.
    """

    layout: str = "auto"
    height: int = 0
    width: int = 0
    validation_share: float = 0.08
    aligned: bool = False
    reverse: bool = False
    targets: str = "auto"
    style: str = "pencil"
    whole: bool = False
    paper: float = 0.0
    most_photos: int = 500
    repeats: int = 1

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range."""
        require(
            self.height == self.width == 0 or min(self.height, self.width) > 0,
            "data.height and data.width must both be above 0, or both be 0.",
        )
        require(0 <= self.validation_share < 1, "data.validation_share must be from 0 to under 1.")
        require(0 <= self.paper <= 1, "data.paper must be from 0 to 1.")
        for name in ("most_photos", "repeats"):
            require(getattr(self, name) >= 1, f"data.{name} must be 1 or more.")
        require(bool(self.style), "data.style is empty; give it a name.")
        require_choice("data.layout", self.layout, LAYOUTS)
        require_choice("data.targets", self.targets, ("auto", "grey", "colour"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The training loop.

    Attributes:
        init: "bundled" or a run's directory, whose generator is the initial one.
        steps: Updates in the first phase.
        batch_size: The global batch size, over all devices.
        seed: Seeds the initial weights, the order of the pairs and all noise.
        dtype: The networks' compute dtype: "float32" or "bfloat16". Weights are always float32.
        keep: Which averaged weights become the model: the "best" by validation FSIM, or the "last".
        log_every: Steps between logs of the losses.
        checkpoint_every: Steps between validations, each followed by a checkpoint.
        profile_steps: The number of steps, after the first, in a JAX profile written to the logs.
    """

    init: str = ""
    steps: int = 50_000
    batch_size: int = 1
    seed: int = 0
    dtype: str = "float32"
    keep: str = "best"
    log_every: int = 100
    checkpoint_every: int = 2000
    profile_steps: int = 0

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range."""
        for name in ("steps", "batch_size", "log_every", "checkpoint_every"):
            require(getattr(self, name) >= 1, f"train.{name} must be 1 or more.")
        require(self.profile_steps >= 0, "train.profile_steps must be 0 or more.")
        require(0 <= self.seed < 2**31, "train.seed must be from 0 to 2**31 - 1.")
        require_choice("train.dtype", self.dtype, ("float32", "bfloat16"))
        require_choice("train.keep", self.keep, ("best", "last"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointSettings:
    """A second phase, which trains on the fine stage's output. The paper has none.

    Attributes:
        steps: Updates in this phase.
        learning_rate: The peak learning rate.
        flip: If false, pairs are no longer mirrored. An artist's hatching and errors have a
            preferred direction, which mirroring hides.
        refine: If false, the fine stage is skipped, as a control experiment.
        learn_maps: Whether alpha, beta and keep become learned per-patch maps.
        learn_bank: Whether the bank's sketches are learned.
    """

    steps: int = 0
    learning_rate: float = 1e-4
    flip: bool = True
    refine: bool = True
    learn_maps: bool = True
    learn_bank: bool = False

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range."""
        require(self.steps >= 0, "joint.steps must be 0 or more.")
        require(self.learning_rate > 0, "joint.learning_rate must be above 0.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpisodeSettings:
    """Training of the style transfer network of `train.init`, instead of its generator.

    Attributes:
        drawings: The number of reference drawings in an episode. 0 disables episodes.
        side: The side of the square that an episode's images are cropped to.
        invent: The probability of augmenting the stroke, grain and tone of an episode's drawings.
        matching: The weight of the loss that matches a coarse sketch's features to its target's.
        leave_out: A style that is never trained on, and that alone is validated.
    """

    drawings: int = 0
    side: int = 112
    invent: float = 0.75
    matching: float = 0.3
    leave_out: str = ""

    def check_values(self) -> None:
        """Raises `InputError` for a value out of range."""
        for name in ("drawings", "matching"):
            require(getattr(self, name) >= 0, f"episodes.{name} must be 0 or more.")
        require(self.side >= MIN_SIDE, f"episodes.side must be {MIN_SIDE} or more.")
        require(0 <= self.invent <= 1, "episodes.invent must be from 0 to 1.")


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The sections of a config. The defaults are the paper's, or pix2pix's where it is silent."""

    data: DataSettings = DataSettings()
    augment: AugmentSettings = AugmentSettings()
    generator: GeneratorSettings = GeneratorSettings()
    discriminator: DiscriminatorSettings = DiscriminatorSettings()
    loss: LossSettings = LossSettings(weights=DEFAULT_WEIGHTS)
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    joint: JointSettings = JointSettings()
    bank: BankSettings = BankSettings()
    fine: FineSettings = FineSettings()
    episodes: EpisodeSettings = EpisodeSettings()
    imitator: StyleTransferSettings = StyleTransferSettings()
    parts: Parts = Parts()

    @classmethod
    def from_config(cls, config: ml_collections.ConfigDict | Mapping[str, Any]) -> "TrainConfig":
        """Validates a config. Missing keys take their defaults."""
        sections = ml_collections.ConfigDict(config, allow_dotted_keys=True).to_dict()
        unknown = format_names(name for name in sections if name not in vars(cls()))
        require(not unknown, f"the config has no section {unknown}; check the spelling.")
        loss_keys = sections.pop("loss", {})
        require(isinstance(loss_keys, Mapping), "loss must be a section of keys.")
        result = cls(**{k: replace_settings(getattr(cls, k), v, k) for k, v in sections.items()})
        loss = LossSettings.from_keys(loss_keys, result.parts.losses or ())
        result = dataclasses.replace(result, loss=loss)
        for active in result.get_phase_losses():
            require(bool(active), "every loss weight is 0; raise one, such as loss.l1.")
            require(
                result.discriminator.sees == "pixels"
                or result.parts.discriminator is not None
                or not any(loss.uses_logits for loss, _ in active.values())
                or "perceptual" in active,
                "discriminator.sees is 'features', which needs a loss.perceptual above 0.",
            )
        return result

    def get_phase_losses(self) -> list[dict[str, Any]]:
        """Returns each non-empty phase's active losses, as {name: (loss, weight's schedule)}."""
        table = LOSSES | {k: make_custom_loss(f) for k, f in (self.parts.losses or {}).items()}
        return [
            {
                name: (table[name], weight)
                for name, schedule in self.loss.weights.items()
                if (weight := schedules.make_step_schedule(schedule, phase, steps)).values.any()
            }
            for phase, steps in enumerate((self.train.steps, self.joint.steps))
            if steps
        ]

    def find_unused_reason(self, key: str) -> str | None:
        """Returns why a key such as "joint.flip" has no effect on this run, or None if it has."""
        losses = {k: loss for active in self.get_phase_losses() for k, (loss, _) in active.items()}
        parts, has_adversary = self.parts, any(loss.uses_logits for loss in losses.values())
        adversary = ("discriminator.", "loss.gan_objective", "loss.r1_weight")
        optimizers = [parts.generator_optimizer, *[parts.discriminator_optimizer] * has_adversary]
        has_fixed_rates = all(map(is_transformation, optimizers))
        custom = "the config supplies the optimizer"
        shape = tuple(f"generator.{k}" for k in vars(self.generator).keys() - _SEGMENTATION_KEYS)
        frozen = ("augment.", "generator.", "bank.", "fine.")
        lacks_episodes = key != "episodes.drawings" and not self.episodes.drawings
        reasons = (
            (self.episodes.drawings, frozen, "episodes train only the style transfer network"),
            (lacks_episodes, ("episodes.", "imitator."), "episodes.drawings is 0"),
            (key != "joint.steps" and not self.joint.steps, "joint.", "joint.steps is 0"),
            (not has_adversary, adversary, "loss.adversarial is 0"),
            (parts.gan_objective, "loss.gan_objective", "the config supplies an objective"),
            (parts.generator_optimizer, "optimizer.name", custom),
            (all(optimizers) and not self.joint.steps, "optimizer.beta", custom),
            (has_fixed_rates, "optimizer.learning_rate", custom),
            (has_fixed_rates and not self.joint.steps, "optimizer.decay_share", custom),
            (is_transformation(parts.discriminator_optimizer), "optimizer.discriminator_", custom),
            ("perceptual" not in losses, "loss.perceptual_", "loss.perceptual is 0"),
            (parts.discriminator, "discriminator.", "the config supplies a discriminator"),
            (parts.generator, shape, "the config supplies a generator"),
            (self.train.init, shape, "train.init determines the generator's architecture"),
            (self.generator.architecture != "unet", "generator.dropout", "only unet has dropout"),
        )
        return next((text for met, keys, text in reasons if met and key.startswith(keys)), None)

    def as_json(self) -> dict[str, Any]:
        """Returns plain values for a run's record. The user's parts become descriptions."""
        sections = {name: dict(vars(section)) for name, section in vars(self).items()}
        return sections | {"loss": self.loss.keys(), "parts": self.parts.describe_values()}


def default_config() -> ml_collections.ConfigDict:
    """Returns the defaults, for a preset to override. Setting an unknown key is an error."""
    sections = TrainConfig().as_json() | {"parts": vars(Parts())}
    config = ml_collections.ConfigDict(sections | {"loss": {}}).lock()
    # This section stays unlocked for the weights of custom losses, and a weight may become a list.
    config.loss.unlock()
    for name, value in sections["loss"].items():
        config.loss[name] = (
            ml_collections.FieldReference(value, object) if name in LOSSES else value
        )
    return config


def read_config(name: str | os.PathLike[str]) -> ml_collections.ConfigDict:
    """Runs `get_config()` of a file, or of a preset named as `cpu` or `configs/cpu.py`."""
    path = parse_local_path(name)
    if not path.is_file():
        preset = os.fspath(name).removeprefix("configs/").removesuffix(".py")
        require(
            preset in PRESETS, f"{name} is neither a file nor a preset ({format_names(PRESETS)})."
        )
        path = PRESETS[preset]
    try:
        return ml_collections.ConfigDict(runpy.run_path(str(path))["get_config"]())
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{path} must define a get_config() that works ({cause}).") from error
