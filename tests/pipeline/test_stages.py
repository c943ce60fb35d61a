"""What dvc.yaml and the source's imports promise, checked without running anything."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pdml.project.params import read_yaml
from tests.support import ROOT

STAGES = read_yaml(ROOT / "dvc.yaml")["stages"]
LAYERS = ["core", "images", "sources", "splitting"]
LAYERS += ["network", "losses", "retrieval", "training", "confidence", "explain"]
LAYERS += ["evaluation", "report", "model", "gallery", "project", "pipeline", "server", "cli"]
_PLUMBING = {Path("pdml/pipeline/stage.py"), Path("stages/__init__.py")}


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
    """The parts of pdml that a file imports. `stage.py` only checks, and computes nothing."""
    found, waiting = set(), [path]
    while waiting:
        if (current := waiting.pop()) not in found | _PLUMBING:
            found.add(current)
            waiting += imports(current)
    return {
        f"pipeline.{each.stem}" if each.parent.name == "pipeline" else each.parts[1]
        for each in found
        if each.parts[0] == "pdml"
    }


@pytest.mark.parametrize("name", list(STAGES)[1:])
def test_a_stage_depends_on_the_packages_that_it_imports(name):
    deps = STAGES[name]["deps"]
    assert f"stages/{name}.py" in deps
    listed = {Path(dep).name for dep in deps if dep.startswith("data/code/")}
    assert listed == packages(Path(f"stages/{name}.py"))


def test_the_stages_import_few_names():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "stages").glob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    names = {name.name for node in nodes if node.module.startswith("pdml") for name in node.names}
    assert len(STAGES) < len(names) <= 16


def test_a_model_and_a_gallery_import_nothing_that_draws_or_trains():
    files = [*(ROOT / "pdml/model").glob("*.py"), *(ROOT / "pdml/gallery").glob("*.py")]
    imported = {name for file in files for name in packages(file.relative_to(ROOT))}
    assert "network" in imported and not imported & {"report", "training", "losses"}


def test_using_pdml_changes_no_setting_of_the_host_program(photos, model, tmp_path):
    code = """
import sys, warnings
import pandas, PIL.Image, PIL.PngImagePlugin as png, scipy.stats, sklearn.cluster, timm, loky
def settings():
    PIL.Image.init()
    option = pandas.get_option("mode.string_storage")
    return list(warnings.filters), png.MAX_TEXT_CHUNK, list(PIL.Image.OPEN), option
before = settings()
import pdml
pdml.index(*sys.argv[1:])
assert pdml.load_gallery(sys.argv[2]).query(sys.argv[1] + "/a/000.jpg")[0].matches
assert settings() == before
"""
    words = [sys.executable, "-c", code, photos, tmp_path / "gallery", model.folder]
    subprocess.run(words, cwd=ROOT, check=True)


def test_git_ignores_none_of_the_librarys_own_files(tmp_path):
    shutil.copy(ROOT / ".gitignore", tmp_path)
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    folders = ["pdml", "stages", "tests", "docs", "benchmarks", "studies"]
    files = [path for name in folders for path in (ROOT / name).rglob("[!.]*") if path.is_file()]
    names = [str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts]
    command = ["git", "check-ignore", "photos/private.jpg", *names]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "photos/private.jpg\n"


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
