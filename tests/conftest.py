import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import timm
import torch
from pillow_heif import register_heif_opener
from safetensors.torch import save_file
from typer.testing import CliRunner

import pdml
from pdml.cli import app
from pdml.confidence.fitting import development_rows, fit_on_validation
from pdml.confidence.reference import Reference
from pdml.core.runtime import Runtime
from pdml.gallery.index import index
from pdml.images.loading import Pixels
from pdml.images.manifest import any_file_name
from pdml.network.inference import embed
from pdml.network.storage import save_network
from pdml.retrieval.task import Task
from pdml.sources.toybirds import draw_toybirds
from pdml.splitting.split import make_manifest
from pdml.training.fit import fit
from tests.support import CONVOLUTIONAL, RESNET, TINY, VIT, params_with

register_heif_opener()  # for the tests to write HEIC files


@pytest.fixture(autouse=True, scope="session")
def as_in_a_stage():
    with any_file_name():
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def weights_of(tmp_path_factory):
    """A file of random weights for each tiny backbone."""
    folder = tmp_path_factory.mktemp("weights")
    for name, options in {VIT: {}, RESNET: {"zero_init_last": False}}.items():
        torch.manual_seed(0)
        save_file(timm.create_model(name, **options).state_dict(), folder / f"{name}.safetensors")
    return lambda name: folder / f"{name}.safetensors"


@pytest.fixture(scope="session")
def weights(weights_of):
    """For the backbone of `TINY`."""
    return weights_of(VIT)


@pytest.fixture(scope="session")
def tiny(weights_of):
    """Makes params that train in a second, with some changed."""

    def tiny(changes=()):
        values = TINY | dict(changes)
        return params_with({"model.weights": str(weights_of(values["model.backbone"]))} | values)

    return tiny


@pytest.fixture(scope="session")
def birds(tmp_path_factory):
    """A manifest of 20 toybird species."""
    listing = draw_toybirds(tmp_path_factory.mktemp("birds"), species=20, images=6, seed=0)
    return make_manifest(listing, seed=0, test_share=0.25, validation_share=0.33)[0]


@pytest.fixture(scope="session")
def model(tmp_path_factory, tiny, birds):
    """A tiny ResNet, trained on the birds, with its confidence fitted."""
    folder, rows = tmp_path_factory.mktemp("served"), development_rows(birds)
    params = tiny(CONVOLUTIONAL | {"train.min_steps": 80})
    network, _ = fit(birds, params, Runtime(), folder, folder / "progress")
    items = embed(network, Pixels.of(rows, network.preprocessing), Runtime())
    posterior = fit_on_validation(network.graph.metric(), items, Task.of(rows), 20, None)
    reference = asdict(Reference.of(network.graph.metric(), items, Task.of(rows)))
    save_network(network, folder / "model", confidence=asdict(posterior), reference=reference)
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
        if fails:  # only these two reach the user as a message, and not as a traceback
            assert isinstance(result.exception, pdml.PdmlError | OSError), repr(result.exception)
            assert fails in str(result.exception)
        else:
            assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def folder(photos, model, tmp_path):
    """A gallery of `photos`."""
    index(photos, tmp_path / "gallery", model)
    return tmp_path / "gallery"
