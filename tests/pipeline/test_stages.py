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
    "errors",
    "files",
    "console",
    "params",
    "runtime",
    "linalg",
    "data",
    "distributions",
    "models",
]
LAYERS += ["losses", "retrieval", "training", "evaluation", "explain", "report", "serving"]
LAYERS += ["project", "cli"]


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


def closure(path):
    found, waiting = set(), [path]
    while waiting:
        if (current := waiting.pop()) not in found:
            found.add(current)
            waiting += imports(current)
    return found


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_the_code_that_it_imports(name):
    deps = [Path(dep) for dep in STAGES[name]["deps"] if dep.startswith(("pdml/", "stages/"))]
    imported = closure(Path(f"stages/{name}.py"))
    assert [path for path in imported if not any(map(path.is_relative_to, deps))] == []
    assert [dep for dep in deps if not any(path.is_relative_to(dep) for path in imported)] == []


def test_imports_point_only_at_earlier_layers():
    def layer(path):
        return LAYERS.index(Path(path.parts[1]).stem)

    sources = [path.relative_to(ROOT) for path in (ROOT / "pdml").rglob("*.py")]
    sources.remove(Path("pdml/__init__.py"))
    assert [(a, b) for a in sources for b in imports(a) if layer(b) > layer(a)] == []


def test_help_does_not_import_torch():
    code = "import pdml.cli; pdml.cli.main()"
    command = [sys.executable, "-X", "importtime", "-c", code, "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "explain" in done.stdout
    assert "torch" not in done.stderr
