import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from typer.testing import CliRunner

import pdml
from pdml.cli import app
from pdml.confidence.fitting import development_rows, fit_on_validation
from pdml.core.runtime import Runtime
from pdml.images.loading import Pixels
from pdml.models.inference import embed
from pdml.models.storage import save_network
from pdml.retrieval.scores import Task
from pdml.training.fit import fit
from tests.support import CONVOLUTIONAL


@pytest.fixture(scope="session")
def model(tmp_path_factory, tiny, birds):
    """A tiny ResNet, trained on the birds, with its confidence fitted."""
    folder, rows = tmp_path_factory.mktemp("served"), development_rows(birds)
    params = tiny(CONVOLUTIONAL | {"train.min_steps": 80})
    network, _ = fit(birds, params, Runtime(), folder, folder / "progress")
    items = embed(network, Pixels.of(rows, network.preprocessing), Runtime())
    posterior = fit_on_validation(network.graph.metric(), items, Task.of(rows), 20, None)
    save_network(network, folder / "model", confidence=asdict(posterior))
    return pdml.load(folder / "model", "cpu")


@pytest.fixture
def photos(birds, tmp_path):
    """Folders `a` and `b` with six images each."""
    for name, path in zip("ab", birds.drop_duplicates("label")["path"], strict=False):
        shutil.copytree(Path(path).parent, tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def run():
    """Runs a command, and gives what it printed. With `fails`, the error must hold those words."""

    def run(*words, fails=None):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=bool(fails))
        assert fails in str(result.exception) if fails else result.exit_code == 0
        return result.stdout

    return run
