import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

from pdml import PdmlError
from pdml.images.reading import read_image
from pdml.model.export import export_onnx
from tests.confidence.literal import literal_posterior
from tests.support import PHOTOS, ROOT, random_embeddings, random_network


def test_an_embedding_does_not_depend_on_its_batch_or_its_form(model, birds):
    paths = birds["path"][:40]
    together, alone = model.embed(paths), model.embed(Image.open(paths[3]))
    torch.testing.assert_close(together[3].tensors(), alone.tensors())
    assert (together.vectors.shape, together.kappa.shape) == ((40, 16), (40,))
    torch.testing.assert_close(together.vectors.norm(dim=1), torch.ones(40))


def test_search_distance_and_explain_agree(model, birds):
    paths = birds["path"][:7]
    items = model.embed(paths)
    distances, every = model.search(items[:2], items, k=99)[0], model.distance(items[:2], items)
    torch.testing.assert_close(distances, every.sort().values)
    assert model.explain(paths[0], paths[5]).distance == pytest.approx(every[0, 5].item(), abs=1e-5)


def test_confidence_uses_labels_when_it_has_them(model, birds):
    items, labels = model.embed(birds["path"][:12]), birds["label"][1:12].tolist()
    expected, _ = literal_posterior(
        model.posterior, model.network.graph, items[0], items[1:], labels
    )
    top = labels[model.search(items[0], items[1:], 1).indices]
    sure = model.confidence(items[0], items[1:], labels).item()
    assert sure == pytest.approx(expected[top], abs=1e-4)
    assert 0 < model.confidence(items[0], items[1:]).item() != sure


def test_misuse_is_named(model, birds):
    items = model.embed(birds["path"][:2])
    for call, message in [
        (lambda: model.embed([]), "no images"),
        (lambda: model.embed("missing.jpg"), "missing.jpg"),
        (lambda: model.search(items, items, 0), "k of at least 1"),
        (lambda: model.search(items, items[:0]), "at least one image"),
        (lambda: model.search(items, items.vectors), "model.embed"),
        (lambda: model.distance(items, random_embeddings(2, 1, 16)), "another model"),
        (lambda: model.confidence(items, items, ["a"]), "1 labels for 2"),
    ]:
        with pytest.raises(PdmlError, match=message):
            call()


@pytest.mark.parametrize(
    "options", [PHOTOS, {}, {"levels": 1, "pooling": "native", "backbone": "test_vit"}]
)
def test_onnx_gives_the_same_vectors_for_any_batch(tmp_path, options):
    network = random_network(**options)
    export_onnx(network, tmp_path / "model.onnx")
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in (1, 5):
        images = torch.rand(count, 3, 64, 64)
        vectors, kappa, joined = session.run(
            ["vectors", "kappa", "joined"], {"images": images.numpy()}
        )
        np.testing.assert_allclose(vectors, network(images).vectors, atol=1e-4)
        np.testing.assert_allclose(joined, normalize(network(images).levels.flatten(1)), atol=1e-4)
        np.testing.assert_allclose(kappa, network(images).kappa, rtol=1e-4)


def test_a_large_jpeg_is_decoded_small_and_embeds_almost_as_it_would_whole(model, birds, tmp_path):
    exif, path = Image.Exif(), tmp_path / "large.jpg"
    exif[274] = 6  # on its side
    Image.open(birds["path"][0]).resize((2400, 1800)).save(path, exif=exif)
    assert read_image(path, side=128).size == (225, 300)
    assert read_image(path, (0, 0, 1000, 900), side=128).size == (1000, 900)
    items = model.embed([path, read_image(path), birds["path"][1]])
    to_whole, to_another = model.distance(items[0], items[1:])[0].tolist()
    assert 0 < to_whole < to_another / 50
    assert model.explain(path, birds["path"][1]).distance == pytest.approx(to_another, abs=1e-5)
