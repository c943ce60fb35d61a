"""What pdml 0.1.0 stored. It wrote the archive: three tiny models, their results on the four
photographs there, and a gallery of those."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import pdml


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["resnet", "vit", "native"])
def test_a_model_embeds_measures_and_explains_as_it_did(stored, name):
    model, paths = pdml.load(stored / name, "cpu"), sorted(stored.glob("photos/*/*.png"))
    items, expected = model.embed(paths), load_file(stored / f"{name}.safetensors")
    found = items.tensors() | {
        "distances": model.distance(items, items),
        "confidence": model.confidence(items[:1], items[1:], ["a", "b", "b"]),
    }
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    distance = model.explain(paths[0], paths[3]).distance
    assert distance == pytest.approx(expected["distances"][0, 3].item(), rel=1e-3)


def test_a_gallery_opens_whole_and_knows_its_model(stored):
    gallery, model = (
        pdml.load_gallery(stored / "gallery", "cpu"),
        pdml.load(stored / "resnet", "cpu"),
    )
    assert gallery.labels == ["a", "a", "b", "b"]
    items = model.embed(sorted(stored.glob("photos/*/*.png")))
    assert model.search(items, gallery, k=1).indices.flatten().tolist() == [0, 1, 2, 3]
