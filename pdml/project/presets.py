"""Writing a recipe into params.yaml, with its comments kept."""

from functools import reduce
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from yaml import safe_load

from pdml.core.errors import PdmlError
from pdml.core.files import atomic
from pdml.project.params import parse_params, read_yaml

_DATA_SECTIONS = ("dataset.", "check.")
_VALIDATION = "dataset.validation_share"


def presets() -> dict[str, dict[str, Any]]:
    return {name: recipe for name, recipe in _read_recipes().items() if name != "base"}


def _read_recipes() -> dict[str, dict[str, Any]]:
    return safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def preset_values(name: str, data: Path | None = None, project: Path = Path()) -> dict[str, Any]:
    """A value for every key that any preset sets, so that nothing of an earlier preset stays."""
    recipes = presets()
    if name not in recipes:
        raise PdmlError(f"there is no preset {name!r}; choose from {', '.join(recipes)}")
    recipe = recipes[name]["ours"] | recipes[name].get("published", {})
    toybirds = {
        k: v for k, v in recipes["quickstart"]["ours"].items() if k.startswith(_DATA_SECTIONS)
    }
    values = toybirds | _read_recipes()["base"] | recipe
    if data is not None:
        if not data.exists():
            raise PdmlError(f"{data} does not exist")
        values["dataset.path"] = portable(data, project)
        if values["dataset.name"] == "toybirds":
            values["dataset.name"] = "custom"
    elif "dataset.name" not in recipe:
        values = {key: value for key, value in values.items() if not key.startswith(_DATA_SECTIONS)}
        return values | {_VALIDATION: toybirds[_VALIDATION]}  # a paper's recipe sets it to 0
    if values["dataset.name"] != "toybirds":
        values["check.floors"] = {"recall@1": 0}  # a floor holds for one data set
    return values


def portable(path: Path, project: Path) -> str:
    """A relative path if it is inside the project, so that it moves with it; else absolute."""
    named = path.resolve() if path.name == ".." else path.parent.resolve() / path.name
    is_inside = named.is_relative_to(project.resolve())
    return str(named.relative_to(project.resolve()) if is_inside else path.resolve())


def overlay(document: Any, values: dict[str, Any]) -> Any:
    """Set dotted keys in the contents of params.yaml."""
    for key, value in values.items():
        *sections, name = key.split(".")
        try:
            section = reduce(lambda parent, child: parent.setdefault(child, {}), sections, document)
            if isinstance(section.get(name), list):
                section[name][:] = value  # assigning in place keeps the brackets
            elif name not in section or section[name] != value:
                section[name] = YAML().load(str(value)) if isinstance(value, list) else value
        except (AttributeError, KeyError, TypeError):
            raise PdmlError(f"params.yaml has no place for {key}") from None
    return document


def set_params(path: Path, values: dict[str, Any]) -> None:
    """Set dotted keys in a params file. It is left as it was unless the result is valid."""
    if not path.is_file():
        raise PdmlError(f"there is no {path} here: go to a project, or make one with `pdml init`")
    parse_params(overlay(read_yaml(path), values))
    yaml = YAML()  # ruamel keeps the comments
    document = overlay(yaml.load(path), values)
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    with atomic(path) as partial:
        yaml.dump(document, partial)
