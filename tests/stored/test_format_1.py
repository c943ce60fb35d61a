"""What pdml 0.1.0 stored. It wrote the archive: three tiny models, their results on the four
photographs there, and a gallery of those."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import pdml
from pdml.confidence.posterior import Posterior


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["resnet", "vit", "native"])
def test_a_model_embeds_measures_and_explains_as_it_did(stored, name):
    model, paths = pdml.load(stored / name, "cpu"), sorted(stored.glob("photos/*/*.png"))
    items, expected = model.embed(paths), load_file(stored / f"{name}.safetensors")
    found = items.tensors() | {"distances": model.distance(items, items)}
    del expected["confidence"]  # which is now the posterior's
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    distance = model.explain(paths[0], paths[3]).distance
    assert distance == pytest.approx(expected["distances"][0, 3].item(), rel=1e-3)


def test_a_model_keeps_a_confidence_which_is_low_for_a_stranger(stored):
    model = pdml.load(stored / "resnet", "cpu")
    product = model.embed(min(stored.glob("photos/*/*.png")))
    unrelated = torch.randn(100, 3, 16)
    unrelated -= (unrelated * product.levels).sum(2, keepdim=True) * product.levels
    strangers = replace(product[[0] * 100], levels=torch.nn.functional.normalize(unrelated, dim=2))
    assert model.confidence(product, product, ["a"]) > 0.9
    assert model.confidence(strangers, product, ["a"]).max() < 0.5


def test_the_slope_of_a_stored_confidence_carries_over():
    old = {"lead_over_all": 0.8, "lead_over_rival": 0.4, "distance": -1}
    weights = Posterior.stored_in({"format": 1, "confidence": {"labelled": old}}).weights
    assert weights["nearest"] + weights["mean"] == pytest.approx(1.2 * 2 / 0.15 + 2)


def test_a_gallery_opens_whole_and_knows_its_model(stored):
    gallery, model = (
        pdml.load_gallery(stored / "gallery", "cpu"),
        pdml.load(stored / "resnet", "cpu"),
    )
    assert gallery.labels == ["a", "a", "b", "b"]
    items = model.embed(sorted(stored.glob("photos/*/*.png")))
    assert model.search(items, gallery, k=1).indices.flatten().tolist() == [0, 1, 2, 3]


def test_a_gallery_is_migrated_whole_by_its_first_change(stored, run, tmp_path):
    folder = shutil.copytree(stored / "gallery", tmp_path / "gallery")
    tensors, before = load_file(folder / "items.safetensors"), pdml.load_gallery(folder, "cpu")
    table = json.loads(tensors.pop("table").numpy().tobytes())
    assert sorted(path.name for path in folder.iterdir()) == ["items.safetensors", "model"]
    Image.new("RGB", (20, 20), "teal").save(tmp_path / "new.png")
    run("index", tmp_path / "new.png", "--out", folder)
    assert sorted(path.name for path in folder.iterdir()) == ["gallery.sqlite", "model"]
    after = pdml.load_gallery(folder, "cpu")
    for gallery in before, after[:4]:
        assert (gallery.paths, gallery.labels) == (table["path"], table["label"])
        torch.testing.assert_close(gallery.embeddings.tensors(), tensors, rtol=0, atol=0)
    assert after.paths[4:] == [str(tmp_path / "new.png")]
    assert "Removed 4 images" in run("remove", table["source"][0], "--gallery", folder)
