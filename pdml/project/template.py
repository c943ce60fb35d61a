"""The files of a new project, read from the installed package."""

from pathlib import Path

_FILES = ["dvc.yaml", "params.yaml", ".dvcignore", ".gitattributes", ".gitignore"]
_FILES += [".dvc/config", ".dvc/.gitignore", "data/custom/.gitignore", "custom/__init__.py"]


def template_files() -> dict[str, str]:
    """The text of each file, keyed by its path in the project."""
    packaged = Path(__file__).parent / "files"
    root = packaged if packaged.is_dir() else Path(__file__).parents[2]  # or a source checkout
    names = [*_FILES, *(f"stages/{stage.name}" for stage in sorted(root.glob("stages/*.py")))]
    texts = {name: (root / name).read_text("utf-8") for name in names}
    return texts | {".gitignore": texts[".gitignore"].partition("\n# The library itself.")[0]}
