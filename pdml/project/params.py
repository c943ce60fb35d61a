"""The schema of params.yaml. It validates the values, and holds no defaults."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from pdml.core.errors import PdmlError
from pdml.core.schema import (
    Count,
    Integer,
    NonNegative,
    NonNegativeInt,
    Section,
    Share,
    Text,
    UnitInterval,
    refuse,
)
from pdml.training.recipe import Recipe

PLACEHOLDER = "data/custom"
"""What `dataset.path` holds until it is set: an empty folder for the user's images."""


class Dataset(Section):
    name: Literal["toybirds", "custom", "cub200", "cars196", "sop"]
    path: Text
    seed: NonNegativeInt
    test_share: Annotated[Share, Field(gt=0)]
    validation_share: Share
    burst_seconds: NonNegative
    skip_unreadable: bool
    train_on_all: bool

    @property
    def path_is_set(self) -> bool:
        return Path(self.path) != Path(PLACEHOLDER)


class Toybirds(Section):
    species: Annotated[Integer, Field(ge=3)]
    images: Annotated[Integer, Field(ge=2)]


class Refit(Section):
    epochs: NonNegativeInt


class Confidence(Section):
    galleries: Count
    absent_share: Share | None


class Evaluate(Section):
    ks: Annotated[list[Count], Field(min_length=1)]
    map_at_1000: bool
    nmi: bool


class Attribute(Section):
    examples: Count
    pairs: Annotated[Integer, Field(ge=2)] | None


class Check(Section):
    floors: dict[str, UnitInterval]
    tolerance: Share


class Params(Recipe):
    dataset: Dataset
    toybirds: Toybirds
    refit: Refit
    confidence: Confidence
    evaluate: Evaluate
    attribute: Attribute
    check: Check

    def is_refitted(self, audit: dict[str, Any]) -> bool:
        """Whether the `refit` stage trains, given the split's audit. If not, it copies a model."""
        return audit["may_refit"] and self.train.epochs > 0 and self.refit.epochs > 0

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        conflicts = {
            f"dataset.path is not used by toybirds: set dataset.name to custom, or the path to "
            f"{PLACEHOLDER}": self.dataset.name == "toybirds" and self.dataset.path_is_set,
            "check.floors takes metrics for which higher is better": any(
                name.endswith(("_ece", "_if_absent")) for name in self.check.floors
            ),
        }
        refuse(conflicts)
        return self


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, as DVC does."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f'found duplicate key "{repeated[0]}"')
        return super().construct_mapping(node, deep)


# PyYAML would read 1e-5 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), None
)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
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
