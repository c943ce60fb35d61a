"""A listing from folders: one for each class, perhaps inside `train/` and `test/`."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.images.manifest import SPLIT_NAMES, with_test_set

Parts = tuple[str, ...]

# Query and gallery folders are not a layout of ours, but they must not be taken for classes.
_ROLES = SPLIT_NAMES | {"query": "query", "gallery": "gallery"}
_CATCH_ALLS = {"other", "others", "misc", "unknown", "unsorted"}
_NOT_A_CLASS = re.compile(
    r"DCIM|[1-9]\d\d[A-Z_][0-9A-Z_]{4}|(?i:inbox|new|unsorted|photos|pictures|images|downloads)"
)
"""A camera's folders, and others that a lone folder of unsorted photographs is often called."""
_KINDS = "set|data|dataset|split|images|imgs|photos"
_ROLE_NAME = re.compile(rf"(?:(.+)[ _-])?({'|'.join(_ROLES)})(?:[ _-]?(?:{_KINDS}|20\d\d))?")


def list_folders(paths: list[Path]) -> pd.DataFrame:
    """List images by their sorted paths, each with its label, and its split if folders give one."""
    root = common_folder(paths)
    labels = folder_labels(paths, root)
    _refuse_loose_images(paths, labels)
    listing = pd.DataFrame({"path": [path.as_posix() for path in paths], "label": labels})
    folders = _folders(paths, root)
    if _has_splits(set(folders)):
        splits = {name: _split_of(root / name) for name in sorted({each[0] for each in folders})}
        listing["split"] = with_test_set(pd.Series([splits[each[0]] for each in folders]))
    return listing


def folder_labels(paths: list[Path], root: Path) -> list[str]:
    """Each image's folder, as a path from `root` without any split's folder. It may be ""."""
    folders = _folders(paths, root)
    if _has_splits(set(folders)):
        for name in sorted({parts[0] for parts in folders if parts and not role_of(parts[0])}):
            _split_of(root / name)
        folders = _below_splits(folders)
    _refuse_deeper_splits(root, set(folders))
    _refuse_repeated_classes(root, set(folders) - {()})
    return list(map("/".join, folders))


def label_root(
    paths: list[Path], source: Path, known: Container[str], has_labels: bool | None
) -> Path:
    """The folder from which the labels of the images in a folder or file `source` start.

    As in training, a folder that wraps all class folders is not part of a label, unless that gives
    labels that are `known` to the gallery. A stray image beside the wrapper changes nothing. A lone
    folder is a label if the gallery has labels, and a single file's folder if it is a known one.
    """
    folders = {path.parent for path in paths}
    leaves = sorted(folders - {parent for each in folders for parent in each.parents})
    common = leaves[0] if len(folders) == 1 else common_folder(leaves)
    roots = [common, *(each for each in common.parents if each.is_relative_to(source))]

    def recognised(root: Path) -> int:
        return sum(label_of(each, root) in known for each in leaves if each != root)

    best = max(roots, key=recognised) if len(roots) > 1 else common
    is_class = known if source.is_dir() else tidy(common.name) in known
    is_class = is_class and not _NOT_A_CLASS.fullmatch(common.name)
    return common.parent if folders == {best} and (has_labels or is_class) else best


def label_of(folder: Path, root: Path) -> str:
    return "/".join(map(tidy, folder.relative_to(root).parts))


def common_folder(paths: list[Path]) -> Path:
    """The deepest folder that holds all of the sorted `paths`, as archives wrap their content."""
    return next(parent for parent in paths[0].parents if paths[-1].is_relative_to(parent))


def role_of(name: str) -> str | None:
    """The split that a folder's or file's name stands for, or `query` or `gallery`."""
    match = _ROLE_NAME.fullmatch(name.strip().lower())
    return _ROLES[match[2]] if match else None


def tidy(name: str) -> str:
    """A label with plain spaces, none around it, and one form of each accent."""
    spaced = re.sub(r"\s", " ", re.sub("[\u200b\ufeff]", "", name))
    return unicodedata.normalize("NFC", spaced).strip() or name


def are_splits(siblings: set[str], are_nested: bool = True) -> bool:
    """Whether folders' names are splits. It takes two, so that a class may be called `train`.

    The two must begin alike, as `seg_train` and `seg_test` do, while `toy_train` and
    `pregnancy_test` do not. If they hold further folders, a plain `train` goes with any other.
    """
    matches = list(filter(None, (_ROLE_NAME.fullmatch(name.lower()) for name in siblings)))
    for start in {match[1] for match in matches}:
        alike = [each for each in matches if each[1] == start or (are_nested and not each[1])]
        roles = {_ROLES[each[2]] for each in alike}
        if len(roles) > 1 and roles != {"train", "gallery"}:
            return True
    return False


def _folders(paths: list[Path], root: Path) -> list[Parts]:
    parts = {
        each: tuple(map(tidy, each.parts[len(root.parts) :])) for each in {p.parent for p in paths}
    }
    return [parts[path.parent] for path in paths]


def _has_splits(folders: set[Parts]) -> bool:
    are_nested = any(len(parts) > 1 and role_of(parts[0]) for parts in folders)
    return are_splits({parts[0] for parts in folders if parts}, are_nested)


def _below_splits(folders: list[Parts]) -> list[Parts]:
    """Each path without its split's folder, which unpacking often doubles: `train/train/robin`."""
    kinds = set(folders) - {()}
    single = {top for top, *rest in kinds if len(rest) < 2 or role_of(rest[0]) != role_of(top)}
    return [parts[1:] if not parts or parts[0] in single else parts[2:] for parts in folders]


def _split_of(folder: Path) -> str:
    role = role_of(folder.name)
    if role not in SPLIT_NAMES:
        raise PdmlError(
            f"{folder} lies beside split folders but is not train, validation or test. Move it, "
            "or list the images in a CSV, which can also mark queries and gallery."
        )
    return role


def _refuse_loose_images(paths: list[Path], labels: list[str]) -> None:
    loose = [path for path, label in zip(paths, labels, strict=True) if not label]
    if loose:
        raise PdmlError(
            f"{len(loose)} image(s) are in no class's folder, such as {loose[0]}. Give each of two "
            "or more classes a folder, or set dataset.path to a CSV with the columns path,label."
        )


def _refuse_deeper_splits(root: Path, labels: set[Parts]) -> None:
    """`robin/train` and `robin/test` would otherwise become two classes."""
    children: dict[Parts, set[Parts]] = defaultdict(set)
    for label in sorted(labels):
        for depth in range(1, len(label)):
            children[label[:depth]].add(label[depth:])
    for parent, names in children.items():
        if _has_splits(names):
            raise PdmlError(
                f"{'/'.join(parent)} in {root} holds split folders, which would be taken for "
                "classes. Put train/ and test/ at the top, each with a folder for each class."
            )


def _refuse_repeated_classes(root: Path, labels: set[Parts]) -> None:
    """`monday/robin` and `tuesday/robin` would be two classes, one trained on and one "unseen".

    A single name may recur among others, and so may catch-all names such as `other`.
    """
    by_parent = defaultdict(set)
    for label in sorted(labels):
        by_parent[label[:-1]].add(label[-1].casefold())
    uses = Counter(name for names in by_parent.values() for name in names - _CATCH_ALLS)
    for names in by_parent.values():
        repeated = sorted(name for name in names if uses[name] > 1)
        if len(repeated) >= min(2, len(names)):
            same = sorted("/".join(each) for each in labels if each[-1].casefold() == repeated[0])
            raise PdmlError(
                f"Folders in {root} hold the same class names, such as {same[0]} and {same[1]}. "
                "If they are splits, call them train, validation and test, with the class folders "
                "directly inside. If the names mean the same classes, merge the folders. "
                "Otherwise give the classes names of their own, or list the images in a CSV."
            )
