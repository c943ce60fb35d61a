"""The files of a gallery. This module needs no torch, so that a wrong path is reported at once."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.network.folder import DEFAULT_MODEL, has_model

FILE, FORMAT_1_FILE, APPROXIMATE_FILE = "gallery.sqlite", "items.safetensors", "approximate.faiss"


def has_gallery(folder: Path) -> bool:
    return (folder / FILE).exists() or (folder / FORMAT_1_FILE).exists()


def require_gallery(folder: Path) -> None:
    if not has_gallery(folder):
        raise missing(folder)


def missing(folder: Path) -> PdmlError:
    return PdmlError(f"there is no gallery in {folder}: make one with `pdml index`")


def damaged(folder: Path, cause: object) -> PdmlError:
    return PdmlError(
        f"the gallery in {folder} is damaged ({cause}): restore a backup, or index the images "
        "into a new folder"
    )


def too_new(folder: Path, version: object) -> PdmlError:
    return PdmlError(
        f"the gallery in {folder} has format version {version}, which is newer than this release "
        "reads: upgrade pdml"
    )


def refuse_to_overwrite(out: Path | None, inputs: Iterable[str | Path]) -> None:
    """Protect any gallery's own files, the inputs, and a CSV that labels an input folder."""
    if out is None:
        return
    target = out.resolve()
    is_own = target.name.startswith((FILE, FORMAT_1_FILE, APPROXIMATE_FILE))
    folder = target.parent.parent if target.parent.name == "model" else target.parent
    if has_gallery(folder) and (is_own or folder != target.parent):
        raise PdmlError(f"{out} belongs to a gallery, and writing there would overwrite its data")
    if not out.exists():
        return
    from pdml.sources.custom import kind_of  # pandas is slow to import
    from pdml.sources.tables import lists_labelled_images

    has_labels = kind_of(out) == "table" and lists_labelled_images(out)
    protected = map(Path.stat, [target, *target.parents] if has_labels else [target])
    places = {(status.st_dev, status.st_ino) for status in protected}
    for each in inputs:
        with suppress(OSError):
            if ((status := Path(each).stat()).st_dev, status.st_ino) in places:
                raise PdmlError(f"{out} is one of the inputs, and writing there would overwrite it")


def model_for(folder: Path) -> Path:
    """The model to index with, if the user names none: the gallery's own, or the project's."""
    return folder / "model" if has_model(folder / "model") else DEFAULT_MODEL


def incoming_model(folder: Path, identity: str | None) -> Path:
    """Where a new model waits until the transaction that switches to it has been committed."""
    return folder / f".model-{identity}"


def model_in(folder: Path, identity: str | None) -> Path:
    """The folder of the gallery's model, also if a kill came just after a switch to it."""
    incoming = incoming_model(folder, identity)
    return incoming if incoming.exists() else folder / "model"


def tidy_up(folder: Path, identity: str | None) -> None:
    """Put the gallery's model in its place, and delete what a killed writer left behind.

    The caller must hold the write lock, under which all of these files are made.
    """
    if (incoming := incoming_model(folder, identity)).exists():
        shutil.rmtree(folder / "model", ignore_errors=True)
        incoming.rename(folder / "model")
    for pattern in (".partial-*", "model/.partial-*", ".model-*"):
        for litter in folder.glob(pattern):
            shutil.rmtree(litter)
