"""A new project, from the installed package."""

import re
import shutil
import subprocess
from pathlib import Path

from pdml.errors import PdmlError
from pdml.project.presets import preset_values, set_params
from pdml.project.watch import keep_out_of_git

_FILES = ["dvc.yaml", "params.yaml", ".dvcignore", ".gitattributes", ".gitignore"]
_FILES += [".dvc/config", ".dvc/.gitignore", "data/custom/.gitignore"]


def init(folder: Path, data: Path | None = None, preset: str | None = None) -> None:
    """Copy the pipeline into `folder`, and commit it if the folder is not yet under git."""
    packaged = Path(__file__).parent / "template"
    template = packaged if packaged.is_dir() else Path(__file__).parents[2]  # or a source checkout
    names = [*_FILES, *(f"stages/{stage.name}" for stage in (template / "stages").glob("*.py"))]
    if taken := [name for name in names if (folder / name).exists()]:
        raise PdmlError(
            f"{folder / taken[0]} exists, and is never overwritten: choose a new folder"
        )
    if not shutil.which("git"):
        raise PdmlError("DVC's experiments need git: install it")
    values = preset_values(preset or ("quickstart" if data is None else "photos"), data)

    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(template / name, folder / name)
    set_params(folder / "params.yaml", values)
    pipeline = folder / "dvc.yaml"
    pipeline.write_text(_for_installed_library(pipeline.read_text("utf-8")), "utf-8")
    is_new = not (folder / ".git").exists()
    if is_new:
        _git(folder, "init")
    if data is not None:
        keep_out_of_git(data.resolve(), folder.resolve())
    if is_new:
        _git(folder, "add", *names)
        known = not _git(folder, "var", "GIT_COMMITTER_IDENT", check=False).returncode
        author = [] if known else ["-c", "user.name=pdml", "-c", "user.email="]
        _git(folder, *author, "commit", "-m", "Start a pdml pipeline")


def _for_installed_library(pipeline: str) -> str:
    """Reach the library's modules through the link that the first stage makes."""
    first, marker, rest = pipeline.partition("\n  split:")
    first = re.sub(r" +- pdml/.*\n", "", first)
    return first + marker + rest.replace("- pdml/", "- data/links/pdml/")


def _git(folder: Path, *words: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True, check=False)
    if check and done.returncode:
        raise PdmlError(f"the files are in {folder}, but git failed: {done.stderr.strip()}")
    return done
