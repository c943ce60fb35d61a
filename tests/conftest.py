import pytest
import timm
import torch
from safetensors.torch import save_file

from pdml.data.split import make_manifest
from pdml.data.toybirds import draw_toybirds
from tests.support import BACKBONE, TINY, params_with


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "backbone.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model(BACKBONE, zero_init_last=False).state_dict(), path)
    return path


@pytest.fixture(scope="session")
def tiny(weights):
    """Makes params that train in a second, with some changed."""
    return lambda changes=(): params_with(TINY | {"model.weights": str(weights)} | dict(changes))


@pytest.fixture(scope="session")
def birds(tmp_path_factory):
    """A manifest of 20 toybird species."""
    listing = draw_toybirds(tmp_path_factory.mktemp("birds"), species=20, images=6, seed=0)
    return make_manifest(listing, seed=0, test_share=0.25, validation_share=0.33)[0]
