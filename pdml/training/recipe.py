"""The schema of the params that training reads. It holds no defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pdml.core.schema import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    NonNegativeInt,
    Number,
    Positive,
    Section,
    Share,
    Text,
    UnitInterval,
    not_boolean,
    refuse,
)


class Model(Section):
    backbone: Text
    weights: Text | None
    image_size: Annotated[Integer, Field(ge=32, le=2048)]
    test_crop: Fraction | None
    embedding_size: Annotated[Integer, Field(ge=2, le=4096)]
    levels: Annotated[Literal[1, 3], BeforeValidator(not_boolean)]
    stages: list[Integer]
    pooling: Literal["avg", "avg_max", "token_avg", "native"]
    patch_weights: Annotated[list[NonNegative], Field(min_length=3, max_length=3)]
    edges: Count
    edge_momentum: Share
    reliabilities: Annotated[list[Annotated[Share, Field(gt=0)]], Field(min_length=2, max_length=2)]
    reliability_choices: list[Fraction]
    whitening: UnitInterval
    final_whitening: UnitInterval
    ridge: Positive
    kappa: Positive
    learned_kappa: bool


class ProxyAnchor(Section):
    scale: Positive
    positive: Positive
    negative: Positive
    level_negative: Positive


class Margin(Section):
    boundary: Positive
    margin: NonNegative


class MultiSimilarity(Section):
    alpha: Positive
    beta: Positive
    base: Number
    epsilon: NonNegative


def _known_or_import_path(name: str) -> str:
    parts = name.split(".")
    is_path = len(parts) > 1 and all(map(str.isidentifier, parts))
    if not is_path and name not in ("proxy_anchor", "margin", "multi_similarity"):
        raise ValueError(
            "should be proxy_anchor, margin, multi_similarity or a class's import path, such as "
            "custom.pull.Pull"
        )
    return name


class Loss(Section):
    distance: Literal["el_nivmf", "el_vmf", "b_vmf", "kl_vmf", "nivmf", "l2", "cos", "none"]
    base: Annotated[str, AfterValidator(_known_or_import_path)]
    arguments: dict[str, Any]
    omega: NonNegative
    draws: Count
    proxy_kappa: Positive
    logit_scale: Positive
    level_weights: list[NonNegative]
    proxy_anchor: ProxyAnchor
    margin: Margin
    multi_similarity: MultiSimilarity

    @property
    def is_custom(self) -> bool:
        return "." in self.base

    @property
    def needs_pairs(self) -> bool:
        return self.base != "proxy_anchor"


class Augment(Section):
    crop_scale: Fraction
    flip: bool
    patch_drop: Share


class LearningRates(Section):
    backbone: NonNegative
    projection: NonNegative
    proxies: NonNegative
    concentration: NonNegative
    temperature: NonNegative
    reliability: NonNegative


class Train(Section):
    epochs: NonNegativeInt
    min_steps: NonNegativeInt
    batch_size: Count
    balanced_batches: bool
    images_per_class: Annotated[Integer, Field(ge=2)]
    optimizer: Literal["adam", "adamw"]
    weight_decay: NonNegative
    clip_norm: Positive | None
    schedule: Literal["cosine", "step"]
    milestones: list[Count]
    decay: Fraction
    ramp: Share
    warmup_epochs: NonNegativeInt
    frozen_stages: Integer
    layer_decay: Fraction
    blend: Fraction
    blend_choices: list[Annotated[Share, Field(gt=0)]]
    freeze_batchnorm: bool
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    lr: LearningRates

    @property
    def is_blended(self) -> bool:
        return self.blend < 1 or bool(self.blend_choices)


class Patches(Section):
    enabled: bool
    image_size: Annotated[Integer, Field(ge=64, le=1024)]
    stages: Annotated[list[Integer], Field(min_length=1)]
    count: Annotated[Integer, Field(ge=2)]
    descriptor_size: Annotated[Integer, Field(ge=2)]
    steps: NonNegativeInt
    lr: NonNegative


class Hardware(Section):
    device: Literal["auto", "cpu", "cuda", "mps"]
    workers: NonNegativeInt | None
    cache_gb: NonNegative | None
    processes: Count
    machines: Count
    address: Annotated[str, Field(pattern=r"^[\w.-]+:\d+$")]


class Recipe(Section):
    seed: NonNegativeInt
    model: Model
    loss: Loss
    augment: Augment
    train: Train
    patches: Patches
    hardware: Hardware

    @property
    def balanced(self) -> bool:
        return self.train.balanced_batches or self.loss.needs_pairs

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        """Refuse values that contradict each other, or of which one would be ignored."""
        model, loss, train = self.model, self.loss, self.train
        conflicts = {
            "model.stages needs an entry for each of model.levels": (
                len(model.stages) not in (model.levels, 3)
            ),
            "loss.level_weights needs an entry for each of model.levels, the last above 0": (
                len(loss.level_weights) not in (model.levels, 3) or loss.level_weights[-1] == 0
            ),
            "model.pooling native gives no feature maps, so model.levels must be 1": (
                model.pooling == "native" and model.levels > 1
            ),
            f"loss.base {loss.base} is not used with loss.distance {loss.distance} and loss.omega "
            "0: raise loss.omega, or set loss.distance to none": (
                loss.needs_pairs and loss.distance != "none" and loss.omega == 0
            ),
            f"loss.arguments is only for a loss named by its import path, not for {loss.base}": (
                bool(loss.arguments) and not loss.is_custom
            ),
            "train.batch_size must be at least twice train.images_per_class in balanced batches": (
                self.balanced and train.batch_size < 2 * train.images_per_class
            ),
            "train.batch_size must be a multiple of hardware.processes x hardware.machines": (
                train.batch_size % (self.hardware.processes * self.hardware.machines) != 0
            ),
            "patches.count x (patches.descriptor_size + 2) must be at most 32,000 bytes an image": (
                self.patches.count * (self.patches.descriptor_size + 2) > 32_000
            ),
            "train.milestones is not used by the cosine schedule: empty it, or set train.schedule "
            "to step": train.schedule == "cosine" and bool(train.milestones),
        }
        refuse(conflicts)
        return self
