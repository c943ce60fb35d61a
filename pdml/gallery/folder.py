"""The files of a gallery. This module needs no torch, so a wrong path is named at once."""

from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.network.folder import DEFAULT_MODEL, has_model

FILE, FORMAT_1_FILE = "gallery.sqlite", "items.safetensors"


def require_gallery(folder: Path) -> None:
    if not (folder / FILE).exists() and not (folder / FORMAT_1_FILE).exists():
        raise missing(folder)


def missing(folder: Path) -> PdmlError:
    return PdmlError(f"there is no gallery in {folder}: make one with `pdml index`")


def model_for(folder: Path) -> Path:
    """The model to index with, if the user names none: the gallery's own, or the project's."""
    return folder / "model" if has_model(folder / "model") else DEFAULT_MODEL
