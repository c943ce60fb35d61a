import pytest
import timm
import torch
from safetensors.torch import save_file

from pdml.splitting.split import make_manifest
from pdml.toybirds import draw_toybirds
from tests.support import RESNET, TINY, VIT, params_with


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
