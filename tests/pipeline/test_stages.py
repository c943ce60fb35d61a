"""What dvc.yaml and the source's imports promise, checked without running anything."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from pdml.params import read_yaml
from tests.support import ROOT

STAGES = read_yaml(ROOT / "dvc.yaml")["stages"]
LAYERS = [
    "core",
    "console",
    "images",
    "sources",
    "toybirds",
    "splitting",
    "distributions",
    "models",
]
LAYERS += ["losses", "retrieval", "training", "params", "confidence", "evaluation", "explain"]
LAYERS += ["report", "serving", "gallery", "server", "project", "cli"]
_PLUMBING = {Path("stages/harness.py"), Path("stages/__init__.py")}


def imports(path):
    """The project's own files that a file imports."""
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.ImportFrom):
            for name in [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]:
                stem = Path(*name.split("."))
                yield from (
                    f
                    for f in (stem.with_suffix(".py"), stem / "__init__.py")
                    if (ROOT / f).is_file()
                )


def packages(path):
    """The packages of pdml that a stage imports. The harness only checks, and computes nothing."""
    found, waiting = set(), [path]
    while waiting:
        if (current := waiting.pop()) not in found | _PLUMBING:
            found.add(current)
            waiting += imports(current)
    return {Path(each.parts[1]).stem for each in found if each.parts[0] == "pdml"}


@pytest.mark.parametrize("name", list(STAGES)[1:])
def test_a_stage_depends_on_the_packages_that_it_imports(name):
    deps = STAGES[name]["deps"]
    assert f"stages/{name}.py" in deps
    listed = {Path(dep).name for dep in deps if dep.startswith("data/code/")}
    assert listed == packages(Path(f"stages/{name}.py"))


def test_git_ignores_none_of_the_librarys_own_files():
    command = ["git", "ls-files", "--cached", "--ignored", "--exclude-standard"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout == ""


def test_imports_point_only_at_earlier_layers():
    def layer(path):
        return LAYERS.index(Path(path.parts[1]).stem)

    sources = [path.relative_to(ROOT) for path in (ROOT / "pdml").rglob("*.py")]
    sources.remove(Path("pdml/__init__.py"))
    assert [(a, b) for a in sources for b in imports(a) if layer(b) > layer(a)] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--help", "explain"),
        ("index nowhere --out gallery", "nowhere does not exist"),
        ("index docs --out gallery --model nowhere", "no model in nowhere"),
        ("search README.md --gallery docs", "no gallery in docs"),
        ("explain README.md nowhere.jpg", "nowhere.jpg does not exist"),
        ("serve --gallery nowhere", "no gallery in nowhere"),
    ],
)
def test_help_and_wrong_paths_do_not_wait_for_torch(words, message):
    code = "import pdml.cli; pdml.cli.main()"
    command = [sys.executable, "-X", "importtime", "-c", code, *words.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert message in done.stdout + done.stderr
    assert "torch" not in done.stderr
