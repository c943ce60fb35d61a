"""The files of a stored model. This module needs no torch, so a wrong path fails at once."""

from pathlib import Path

from pdml.core.errors import PdmlError

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
DEFAULT_MODEL = Path("data/model")
PRETRAINED = "pretrained"
"""The name of the untrained backbone, unless a folder of that name holds a model."""


def has_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def require_model(folder: Path) -> None:
    if str(folder) != PRETRAINED and not has_model(folder):
        raise PdmlError(
            f"there is no model in {folder}: `dvc repro` writes one to {DEFAULT_MODEL}, and "
            f"--model {PRETRAINED} needs no training"
        )
