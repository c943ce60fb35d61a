"""Bringing a project that an earlier pdml made up to the installed one."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML

from pdml.errors import PdmlError
from pdml.files import atomic
from pdml.params import read_yaml
from pdml.project.presets import set_params
from pdml.project.template import template_files

ADDED_PARAMS = {
    "model.patch_weights": [1, 1, 0.25],
    "model.reliability_choices": [],
    "model.learned_kappa": False,
    "augment.patch_drop": 0,
    "train.ramp": 0,
    "train.layer_decay": 1,
    "train.blend_choices": [],
    "hardware.cache_gb": None,
}
"""The keys that 0.1.0 lacks, with the values at which a project means what it meant."""


def upgrade(folder: Path) -> Iterator[str]:
    """Upgrade the project in `folder`, and say what was done. Replaced files are kept beside it."""
    params, pipeline = folder / "params.yaml", folder / "dvc.yaml"
    if not params.is_file() or not pipeline.is_file():
        raise PdmlError("there is no project here: go to the folder with dvc.yaml and params.yaml")
    is_clone = (folder / "pdml/project").is_dir()  # whose stages come with the library
    texts = {} if is_clone else _current_texts(folder)
    changed = [name for name, text in texts.items() if _text(folder / name) != text]

    document = read_yaml(params)
    if added := {key: value for key, value in ADDED_PARAMS.items() if not _has(document, key)}:
        set_params(params, added)
        yield f"params.yaml has the new keys {', '.join(added)}."
    if changed:
        kept = Path(tempfile.mkdtemp(prefix="before-upgrade-", dir=folder))
        for name in changed:
            if (folder / name).exists():
                (kept / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(folder / name, kept / name)
            with atomic(folder / name) as partial:
                partial.write_text(texts[name], "utf-8")
        yield f"Rewrote {', '.join(changed)}. The old ones, with any edits, are in {kept.name}."
        yield "The next `dvc repro` trains again, and replaces data/model."


def _current_texts(folder: Path) -> dict[str, str]:
    """The stages, with dvc.yaml and .gitignore keeping what the user has added to them."""
    template = template_files()
    texts = {name: text for name, text in template.items() if name.startswith("stages/")}
    ignored = _text(folder / ".gitignore").splitlines()
    ignored += [line for line in template[".gitignore"].splitlines() if line not in ignored]
    yaml, old, pipeline = YAML(), read_yaml(folder / "dvc.yaml"), io.StringIO()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 4096
    old["stages"].update(yaml.load(template["dvc.yaml"])["stages"])
    yaml.dump(old, pipeline)
    return texts | {".gitignore": "\n".join(ignored) + "\n", "dvc.yaml": pipeline.getvalue()}


def _text(path: Path) -> str:
    return path.read_text("utf-8") if path.exists() else ""


def _has(document: dict, key: str) -> bool:
    section, name = key.split(".")
    return name in document.get(section, {})
