"""The schema of params.yaml. It holds no defaults: every value comes from the file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from pdml.errors import PdmlError

PLACEHOLDER = "data/custom"
"""What `dataset.path` holds when it is not in use, since DVC cannot depend on nothing."""


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Whole = Annotated[Integer, Field(ge=0)]
Count = Annotated[Integer, Field(ge=1)]
Weight = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Fraction = Annotated[Number, Field(gt=0, le=1)]
Degree = Annotated[Number, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Dataset(Section):
    name: Literal["toybirds", "custom", "cub200", "cars196", "sop"]
    path: Text
    seed: Whole
    test_share: Annotated[Share, Field(gt=0)]
    validation_share: Share
    skip_unreadable: bool
    train_on_all: bool

    @property
    def path_is_set(self) -> bool:
        return Path(self.path) != Path(PLACEHOLDER)


class Toybirds(Section):
    species: Annotated[Integer, Field(ge=3)]
    images: Annotated[Integer, Field(ge=2)]


class Model(Section):
    backbone: Text
    weights: Text | None
    image_size: Annotated[Integer, Field(ge=32, le=2048)]
    test_crop: Fraction | None
    embedding_size: Annotated[Integer, Field(ge=2, le=4096)]
    levels: Annotated[Literal[1, 3], BeforeValidator(_not_boolean)]
    stages: list[Integer]
    pooling: Literal["avg", "avg_max", "token_avg", "native"]
    patch_weights: Annotated[list[Weight], Field(min_length=3, max_length=3)]
    edges: Count
    edge_momentum: Share
    reliabilities: Annotated[list[Annotated[Share, Field(gt=0)]], Field(min_length=2, max_length=2)]
    reliability_choices: list[Fraction]
    whitening: Degree
    final_whitening: Degree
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
    margin: Weight


class MultiSimilarity(Section):
    alpha: Positive
    beta: Positive
    base: Number
    epsilon: Weight


class Loss(Section):
    distance: Literal["el_nivmf", "el_vmf", "b_vmf", "kl_vmf", "nivmf", "l2", "cos", "none"]
    base: Literal["proxy_anchor", "margin", "multi_similarity"]
    omega: Weight
    draws: Count
    proxy_kappa: Positive
    logit_scale: Positive
    level_weights: list[Weight]
    proxy_anchor: ProxyAnchor
    margin: Margin
    multi_similarity: MultiSimilarity

    @property
    def needs_pairs(self) -> bool:
        return self.base != "proxy_anchor"


class Augment(Section):
    crop_scale: Fraction
    flip: bool
    patch_drop: Share


class Rates(Section):
    backbone: Weight
    projection: Weight
    proxies: Weight
    concentration: Weight
    temperature: Weight
    reliability: Weight


class Train(Section):
    epochs: Whole
    min_steps: Whole
    batch_size: Count
    balanced_batches: bool
    images_per_class: Annotated[Integer, Field(ge=2)]
    optimizer: Literal["adam", "adamw"]
    weight_decay: Weight
    clip_norm: Positive | None
    schedule: Literal["cosine", "step"]
    milestones: list[Count]
    decay: Fraction
    ramp: Share
    warmup_epochs: Whole
    frozen_stages: Integer
    layer_decay: Fraction
    blend_choices: list[Annotated[Share, Field(gt=0)]]
    freeze_batchnorm: bool
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    lr: Rates


class Confidence(Section):
    galleries: Count
    absent_share: Share


class Evaluate(Section):
    ks: Annotated[list[Count], Field(min_length=1)]
    map_at_1000: bool
    nmi: bool


class Attribute(Section):
    examples: Count
    pairs: Annotated[Integer, Field(ge=2)]


class Check(Section):
    floors: dict[str, Degree]
    tolerance: Share


class Hardware(Section):
    device: Literal["auto", "cpu"]
    workers: Whole | None
    cache_gb: Weight | None
    processes: Count
    machines: Count
    address: Annotated[str, Field(pattern=r"^[\w.-]+:\d+$")]


class Params(Section):
    seed: Whole
    dataset: Dataset
    toybirds: Toybirds
    model: Model
    loss: Loss
    augment: Augment
    train: Train
    confidence: Confidence
    evaluate: Evaluate
    attribute: Attribute
    check: Check
    hardware: Hardware

    @property
    def balanced(self) -> bool:
        return self.train.balanced_batches or self.loss.needs_pairs

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        """Refuse values that contradict each other, or of which one would be ignored."""
        model, loss, train = self.model, self.loss, self.train
        conflicts = {
            f"dataset.path is not used by toybirds: set dataset.name to custom, or the path to "
            f"{PLACEHOLDER}": self.dataset.name == "toybirds" and self.dataset.path_is_set,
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
            "train.batch_size must be at least twice train.images_per_class in balanced batches": (
                self.balanced and train.batch_size < 2 * train.images_per_class
            ),
            "train.batch_size must be a multiple of hardware.processes x hardware.machines": (
                train.batch_size % (self.hardware.processes * self.hardware.machines) != 0
            ),
            "check.floors takes metrics for which higher is better": any(
                name.endswith(("_ece", "_if_absent")) for name in self.check.floors
            ),
            "train.milestones is not used by the cosine schedule: empty it, or set train.schedule "
            "to step": train.schedule == "cosine" and bool(train.milestones),
        }
        for message, conflict in conflicts.items():
            if conflict:
                raise ValueError(message)
        return self


def read_yaml(path: Path) -> Any:
    """Read YAML 1.2 as DVC does, so that `1e-5` is a number and a repeated key an error."""
    try:
        return YAML().load(path)
    except YAMLError as error:
        raise PdmlError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def parse_params(values: Any) -> Params:
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        raise PdmlError("\n".join(f"params.yaml: {_describe(e)}" for e in error.errors())) from None


def load_params(path: Path) -> Params:
    return parse_params(read_yaml(path))


def _describe(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "extra_forbidden":
        section: Any = Params
        for name in error["loc"][:-1]:
            section = section.model_fields[name].annotation
        return f"{key} is not a param; the keys here are {', '.join(section.model_fields)}"
    if error["type"] == "missing":
        return f"{key} is missing; if an earlier pdml wrote the file, run `pdml upgrade`"
    if error["type"] == "model_type":
        return f"{key or 'the file'} should hold keys and values"
    return f"{key} is {error['input']!r}: {message}" if key else message
