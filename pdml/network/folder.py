"""The files of a stored model. This module needs no torch, so a wrong path is named at once."""

from pathlib import Path

from pdml.core.errors import PdmlError

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
DEFAULT_MODEL = Path("data/model")
PRETRAINED = "pretrained"
"""The name that stands for an untrained backbone, unless a model lies in a folder of that name."""


def has_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def require_model(folder: Path) -> None:
    if str(folder) != PRETRAINED and not has_model(folder):
        raise PdmlError(
            f"there is no model in {folder}: `dvc repro` writes one to {DEFAULT_MODEL}, and "
            f"--model {PRETRAINED} needs no training"
        )
