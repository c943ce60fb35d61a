"""Upgrading a project that an earlier release of pdml made."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pdml.core.errors import PdmlError
from pdml.core.files import atomic
from pdml.project.params import read_yaml
from pdml.project.presets import portable, set_params
from pdml.project.scores import git
from pdml.project.template import template_files

ADDED_PARAMS = {
    "dataset.burst_seconds": 5,
    "model.patch_weights": [1, 1, 0.25],
    "model.reliability_choices": [],
    "model.learned_kappa": False,
    "augment.patch_drop": 0,
    "train.ramp": 0,
    "train.layer_decay": 1,
    "train.blend_choices": [],
    "hardware.cache_gb": None,
    "loss.arguments": {},
    "train.blend": 1,
    "patches.enabled": False,
    "patches.image_size": 336,
    "patches.stages": [3, 5],
    "patches.count": 220,
    "patches.descriptor_size": 128,
    "patches.steps": 1600,
    "patches.lr": 0.0007,
    "refit.epochs": 2,
}
"""The keys that earlier releases lack, with values that leave the measured model as it was."""

_REMOVED = ["stages/harness.py"]
"""The files of earlier releases whose work the library now does."""

_CUSTOM = "custom/__init__.py"
_LAST_IGNORED = "!/docs/figures/*.png"
"""The last line of 0.1.0's .gitignore, which listed what to leave out."""


def upgrade(folder: Path) -> Iterator[str]:
    """Upgrade the project in `folder`, and yield what was done. Replaced files are backed up."""
    params, pipeline = folder / "params.yaml", folder / "dvc.yaml"
    if not params.is_file() or not pipeline.is_file():
        raise PdmlError("there is no project here: go to the folder with dvc.yaml and params.yaml")
    is_clone = (folder / "pdml/project").is_dir()  # a clone's stages come with the library
    texts = {} if is_clone else _current_texts(folder)
    changed = [name for name, text in texts.items() if _text(folder / name) != text]
    removed = [name for name in _REMOVED if changed and (folder / name).exists()]

    document = read_yaml(params)
    added = {key: value for key, value in ADDED_PARAMS.items() if _value(document, key) is ...}
    moved = dict(_paths_in_project(document, folder))
    if added or moved:
        set_params(params, added | moved)
    if added:
        yield f"params.yaml has the new keys {', '.join(added)}."
    for key, path in moved.items():
        yield f"{key} is now {path}, so that it moves with the project."
    if changed:
        kept = Path(tempfile.mkdtemp(prefix="before-upgrade-", dir=folder))
        for name in changed + removed:
            if (folder / name).exists():
                (kept / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(folder / name, kept / name)
        for name in removed:
            (folder / name).unlink()
        for name in changed:
            with atomic(folder / name) as partial:
                partial.write_text(texts[name], "utf-8")
        yield f"Rewrote {', '.join(changed)}. The old ones, with any edits, are in {kept.name}."
        yield "Commit them with `git add -A`, because queued experiments see only what git knows."
        yield "The next `dvc repro` trains again, and replaces data/model."


def _current_texts(folder: Path) -> dict[str, str]:
    """Each file's new text. dvc.yaml and .gitignore keep what the user has added to them."""
    template = template_files()
    texts = {name: text for name, text in template.items() if name.startswith("stages/")}
    if not (folder / _CUSTOM).exists():
        texts[_CUSTOM] = template[_CUSTOM]
    ignored = _with_own_lines(template[".gitignore"], _text(folder / ".gitignore"), folder)
    read_yaml(folder / "dvc.yaml")  # to refuse a broken file with a plain message
    yaml, pipeline = YAML(), io.StringIO()
    old = yaml.load(folder / "dvc.yaml")
    yaml.indent(sequence=4, offset=2)
    yaml.width = 4096
    old["stages"].update(yaml.load(template["dvc.yaml"])["stages"])
    yaml.dump(old, pipeline)
    return texts | {".gitignore": ignored, "dvc.yaml": pipeline.getvalue()}


def _with_own_lines(new: str, old: str, folder: Path) -> str:
    """The new .gitignore, with what the user appended to the old one or allowed in it."""
    lines = old.splitlines()
    if "*" in lines:  # it already lists what git may see
        missing = [
            line for line in new.splitlines() if line.startswith(("!", "__")) and line not in lines
        ]
        return "".join(f"{line}\n" for line in [*lines, *missing])
    end = lines.index(_LAST_IGNORED) if _LAST_IGNORED in lines else len(lines)
    own = [line for line in lines[:end] if line.startswith("!")] + lines[end + 1 :]
    # DVC skips its own files where git ignores them, even tracked ones.
    tracked = git("-C", str(folder), "ls-files", "-z", "*.dvc", "*/dvc.yaml", "*/dvc.lock")
    for path in map(Path, filter(None, tracked.decode().split("\0"))):
        own += [*(f"!/{parent}/" for parent in reversed(path.parents[:-1])), f"!/{path}"]
    own = list(dict.fromkeys(own))
    return new + "".join(f"{line}\n" for line in own if line not in new.splitlines())


def _paths_in_project(document: Any, folder: Path) -> Iterator[tuple[str, str]]:
    """The params that name a file in the project by its absolute path, with the relative one."""
    for key in ("dataset.path", "model.weights"):
        path = _value(document, key)
        if isinstance(path, str) and Path(path).is_absolute():
            relative = portable(Path(path), folder)
            if not Path(relative).is_absolute():
                yield key, relative


def _text(path: Path) -> str:
    return path.read_text("utf-8") if path.exists() else ""


def _value(document: Any, key: str) -> Any:
    """The value of a dotted key, or `...` if it has none."""
    section, name = key.split(".")
    return document.get(section, {}).get(name, ...)
