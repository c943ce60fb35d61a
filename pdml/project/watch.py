"""Making DVC see a user's files, and keeping git from seeing them."""

import os
import re
import subprocess
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from pdml.errors import PdmlError


def link(name: Path, target: Path | None) -> None:
    """Make `name` lead to `target`, or stand in for it, since DVC cannot depend on nothing."""
    name.parent.mkdir(parents=True, exist_ok=True)
    name.unlink(missing_ok=True)
    if target is None:
        name.write_text("none\n")
    elif target.exists():
        name.symlink_to(os.path.relpath(target.resolve(), name.parent.resolve()))
    else:
        raise PdmlError(f"{target} does not exist")


def place_to_watch(images: Sequence[str]) -> Path:
    """What to depend on so that a change to any of the images is noticed.

    That is the folder that holds them all, if it holds little else. Otherwise it is dvc.lock, which
    changes with every run, so that the images are checked every time.
    """
    parents = [parent.resolve() for parent in {Path(image).parent for image in images}]
    folder = Path(os.path.commonpath(parents))
    if folder.is_dir() and not Path.cwd().is_relative_to(folder):
        most = 4 * len(images) + 1000
        entries = list(islice(folder.rglob("*"), most))
        if len(entries) < most and all(entry.exists() for entry in entries):
            return folder
    Path("dvc.lock").touch()
    return Path("dvc.lock")


def keep_out_of_git(path: Path, project: Path) -> None:
    """Have git ignore a folder or archive in the project, or `dvc exp run` would commit it."""
    path = path.parent.resolve() / path.name  # a link is named as it stands
    if path.is_relative_to(project) and path != project:
        listing = ["git", "ls-files", "--others", "--exclude-standard", "--", f":(literal){path}"]
        if subprocess.run(listing, cwd=project, capture_output=True, check=False).stdout:
            pattern = re.sub(r"([][*?\\ ])", r"\\\1", path.relative_to(project).as_posix())
            with (project / ".gitignore").open("a", encoding="utf-8") as file:
                file.write(f"\n/{pattern}\n")
