import pytest
import torch

from pdml import PdmlError
from pdml.network.storage import load_network, save_network
from tests.support import PHOTOS, random_network


@pytest.fixture
def folder(tmp_path):
    save_network(random_network(), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("options", [PHOTOS, {}, {"levels": 1}, {"levels": 1, "pooling": "native"}])
def test_a_saved_network_embeds_the_same(tmp_path, options):
    network, images = random_network(**options), torch.rand(2, 3, 64, 64)
    save_network(network, tmp_path / "model", note=[1])
    loaded, description = load_network(tmp_path / "model")
    torch.testing.assert_close(loaded(images).tensors(), network(images).tensors())
    assert description["note"] == [1]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
        ("weights.safetensors", lambda data: data[:100], "damaged"),
        ("model.json", lambda data: data[:100], "damaged"),
        ("model.json", lambda data: b"[]", "damaged"),
        ("model.json", lambda data: data.replace(b'"size": 64', b'"size": 96'), "damaged"),
        ("model.json", lambda data: data.replace(b'"format": 3', b'"format": 9'), "version 9"),
    ],
)
def test_damage_and_unknown_versions_are_refused(folder, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(PdmlError, match=message):
        load_network(folder)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(PdmlError, match="no model"):
        load_network(tmp_path)
