"""A listing from folders: one for each class, perhaps inside `train/` and `test/`."""

import re
from pathlib import Path

import pandas as pd

from pdml.data.images import find_images
from pdml.data.manifest import SPLIT_NAMES, with_test_set
from pdml.errors import PdmlError

Parts = tuple[str, ...]

# Query and gallery folders are not a layout of ours, but they must not pass for classes.
_ROLES = SPLIT_NAMES | {"query": "query", "gallery": "gallery"}
_ROLE_FOLDER = re.compile(rf"(?:.+[ _-])?({'|'.join(_ROLES)})(?:[ _-]?(?:set|data|images))?")


def list_folder(folder: Path) -> pd.DataFrame:
    """List the images under `folder`. An image's label is its folder's relative path."""
    paths = find_images(folder)
    if not paths:
        raise PdmlError(
            f"There are no images in {folder}. Put a folder of photographs there for each class "
            f"(such as {folder / 'robin' / '1.jpg'}), or set dataset.path to where they are."
        )
    root = _unwrap(folder, paths)
    folders = [path.parts[len(root.parts) : -1] for path in paths]
    listing = pd.DataFrame({"path": [path.as_posix() for path in paths]})
    top = {parts[0] for parts in folders if parts}
    depth = 1 if _are_splits(top) else 0
    _refuse_loose_images(paths, [parts[depth:] for parts in folders])
    _refuse_deeper_splits(root, {parts[depth:] for parts in folders})
    listing["label"] = ["/".join(parts[depth:]) for parts in folders]
    if depth:
        splits = {name: _split_of(root / name) for name in sorted(top)}
        listing["split"] = with_test_set(pd.Series([splits[parts[0]] for parts in folders]))
    return listing


def _unwrap(folder: Path, paths: list[Path]) -> Path:
    """The deepest folder that holds all of the sorted `paths`, as archives wrap their content."""
    for parent in paths[0].parents:
        if paths[-1].is_relative_to(parent):
            return parent
    return folder


def _role(name: str) -> str | None:
    match = _ROLE_FOLDER.fullmatch(name.lower())
    return _ROLES[match[1]] if match else None


def _are_splits(siblings: set[str]) -> bool:
    """It takes two, so that one class may be called `train` or `gallery`."""
    roles = {_role(name) for name in siblings} - {None}
    return len(roles) > 1 and roles != {"train", "gallery"}


def _split_of(folder: Path) -> str:
    role = _role(folder.name)
    if role not in SPLIT_NAMES:
        raise PdmlError(
            f"{folder} lies beside split folders but is not train, validation or test. Move it, "
            "or list the images in a CSV, which can also mark queries and gallery."
        )
    return role


def _refuse_loose_images(paths: list[Path], labels: list[Parts]) -> None:
    loose = [path for path, label in zip(paths, labels, strict=True) if not label]
    if loose:
        raise PdmlError(
            f"{len(loose)} image(s) are in no class's folder, such as {loose[0]}. Give each of two "
            "or more classes a folder, or set dataset.path to a CSV with the columns path,label."
        )


def _refuse_deeper_splits(root: Path, labels: set[Parts]) -> None:
    """`robin/train` and `robin/test` would otherwise become two classes."""
    children: dict[Parts, set[str]] = {}
    for label in sorted(labels):
        for depth in range(1, len(label)):
            children.setdefault(label[:depth], set()).add(label[depth])
    for parent, names in children.items():
        if _are_splits(names):
            raise PdmlError(
                f"{'/'.join(parent)} in {root} holds split folders, which would be taken for "
                "classes. Put train/ and test/ at the top, each with a folder for each class."
            )
