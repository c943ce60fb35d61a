"""A new project, from the installed package."""

import shutil
import subprocess
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.project.presets import preset_values, set_params
from pdml.project.template import template_files


def init(folder: Path, data: Path | None = None, preset: str | None = None) -> None:
    """Copy the pipeline into `folder`, and commit it if the folder is not yet under git."""
    texts = template_files()
    if taken := [name for name in texts if (folder / name).exists()]:
        raise PdmlError(
            f"{folder / taken[0]} exists, and is never overwritten: choose a new folder"
        )
    if not shutil.which("git"):
        raise PdmlError("DVC's experiments need git: install it")
    values = preset_values(preset or ("quickstart" if data is None else "photos"), data, folder)

    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    set_params(folder / "params.yaml", values)
    if not (folder / ".git").exists():
        _git(folder, "init")
        _git(folder, "add", *texts)
        has_identity = not _git(folder, "var", "GIT_COMMITTER_IDENT", check=False).returncode
        author = [] if has_identity else ["-c", "user.name=pdml", "-c", "user.email="]
        _git(folder, *author, "commit", "-m", "Start a pdml pipeline")


def _git(folder: Path, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        ["git", *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    if check and done.returncode:
        raise PdmlError(f"the files are in {folder}, but git failed: {done.stderr.strip()}")
    return done
