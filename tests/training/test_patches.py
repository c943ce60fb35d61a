"""Matching patches, from training to a gallery, on individuals that differ only in fine detail."""

import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

import pdml
from pdml.core.runtime import Runtime
from pdml.evaluation.attribution import Attribution
from pdml.images.loading import Pixels
from pdml.images.manifest import rows_of
from pdml.network.pretrained import preprocessing_for
from pdml.network.storage import save_network
from pdml.retrieval.task import Task
from pdml.splitting.split import make_manifest
from pdml.training import patches, validation
from pdml.training.fit import fit
from pdml.training.patch_loss import BEST, SCALE, patch_loss
from tests.support import PATCHES, VIT


def draw_individuals(folder, has_patterns=True):
    """Each has a pattern too fine for the small view. A background's colour belongs to a visit."""
    rng, rows = np.random.default_rng(0), []
    colours = rng.integers(256, size=(24, 3))
    for label in range(24):
        pattern = np.kron(rng.choice([-60, 60], (80, 40)), [[1, -1]])[:, :, None]
        for visit, shot in np.ndindex(3, 2):
            if shot == 0:
                background = colours[rng.integers(24) if has_patterns else label]
            pixels = np.zeros((128, 128, 3)) + background
            top, left = 16 * rng.integers(4, size=2)
            animal = pattern if has_patterns else rng.choice([-60, 60], (80, 80, 1))
            pixels[top : top + 80, left : left + 80] = 128 + animal
            pixels = (pixels + rng.normal(0, 8, pixels.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(path := folder / f"{label}-{visit}-{shot}.png")
            split = "train" if label < 12 else "validation" if label < 18 else "test"
            rows.append((str(path), str(label), split, f"{label}-{visit}"))
    listing = pd.DataFrame(rows, columns=["path", "label", "split", "sequence"])
    return make_manifest(listing, seed=0, test_share=0.2, validation_share=0, keep_duplicates=True)[
        0
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("individuals")
    manifest = draw_individuals(folder)
    network, _ = fit(manifest, tiny(PATCHES), Runtime(), folder, folder / "progress")
    save_network(network, folder / "model")
    return pdml.load(folder / "model", "cpu"), rows_of(manifest, "test")


def test_patches_find_the_individual_where_the_embedding_finds_the_background(trained):
    model, test = trained
    items, task = model.embed(test["path"]), Task.of(test)
    assert task.recall(model.network.graph.metric(), items) < 0.5
    assert task.recall(model.metric, items) > 0.9


def test_a_gallery_ranks_as_the_model_does_without_its_photographs(trained, tmp_path):
    model, test = trained
    stock, queries = test["path"][test.index % 6 < 4], test["path"][test.index % 6 == 4]
    (tmp_path / "photos").mkdir()
    copies = [shutil.copy(path, tmp_path / "photos") for path in stock]
    expected = model.search(model.embed(queries), model.embed(stock), k=3)
    pdml.index(tmp_path / "photos", tmp_path / "gallery", model, approximate=True)
    shutil.rmtree(tmp_path / "photos")
    for exact in (True, False):
        answers = pdml.load_gallery(tmp_path / "gallery", "cpu", exact).query(queries, k=3)
        for answer, distances, indices in zip(answers, *expected, strict=True):
            assert answer.matches[0].path == copies[indices[0]]
            assert [each.distance for each in answer.matches] == pytest.approx(distances, abs=0.01)


def test_an_explanation_shows_the_matched_patches_and_is_faithful(trained):
    model, test = trained
    why = model.explain(test["path"][0], test["path"][2], rather_than=test["path"][6])
    items = model.embed(test["path"][[0, 2]])
    assert why.distance == pytest.approx(model.distance(items[0], items[1]).item(), abs=0.05)
    for path, points in zip(
        test["path"][[0, 2]], zip(*((p.a, p.b) for p in why.parts[:2]), strict=True), strict=True
    ):
        pixels = np.asarray(Image.open(path), float)
        for x, y in (128 * np.array(points)).astype(int):
            assert pixels[y - 4 : y + 4, x - 4 : x + 4, 0].std() > 40  # on the pattern
    assert why.clues[0].share > 0
    report = Attribution(model.network, None, test).faithfulness(pairs=12, seed=0)
    assert report["places"]["lead_over_random"]["low"] > 0


@pytest.mark.parametrize(("enough", "is_trained"), [(0.9, False), (1.01, True)])
def test_useless_patches_are_dropped_and_are_trained_only_if_the_embedding_errs(
    enough, is_trained, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(validation, "_NEARLY_ALWAYS", enough)
    monkeypatch.setattr(patches, "patch_loss", loss := Mock(wraps=patch_loss))
    manifest = draw_individuals(tmp_path, has_patterns=False)
    network, _ = fit(manifest, tiny(PATCHES), Runtime(), tmp_path, tmp_path / "progress")
    assert network.patch_head is None and len(network.views) == 1
    assert loss.called == is_trained


def test_patches_that_help_untrained_are_trained_however_good_the_embedding(
    tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(validation, "_NEARLY_ALWAYS", 0)
    network, _ = fit(draw_individuals(tmp_path), tiny(PATCHES), Runtime(), tmp_path, tmp_path / "a")
    assert network.patch_head is not None


def test_wrong_stages_are_refused_before_training(tiny, birds, tmp_path):
    params = tiny(PATCHES | {"patches.stages": [3, 40]})
    with pytest.raises(pdml.PdmlError, match=r"patches\.stages must increase"):
        fit(birds, params, Runtime(), tmp_path, tmp_path / "progress")
    assert not (tmp_path / "progress").exists()


def test_a_large_photograph_is_not_decoded_smaller_than_its_patches_are_cut(tmp_path):
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 4), (2048, 256))
    Image.fromarray(stripes).save(path := tmp_path / "large.jpg")
    small, large = (preprocessing_for(VIT, size, None) for size in (64, 1024))
    [[_, square]] = Pixels([path], [None], small).read_each([small, large])
    assert square.std() > 80


def test_the_loss_is_the_literal_one_and_ignores_images_of_one_sequence():
    descriptors = normalize(torch.randn(6, 40, 8), dim=2).requires_grad_()
    labels, groups = torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 0, 1, 2, 2, 3])
    terms = []
    for i in range(3):  # the others have no match outside their own sequence
        best = {
            j: (descriptors[i] @ descriptors[j].T).amax(1)
            for j in range(6)
            if groups[j] != groups[i]
        }
        odds = {j: (SCALE * cosines.topk(BEST).values.mean()).exp() for j, cosines in best.items()}
        terms.append(-(sum(odds[j] for j in odds if labels[j] == 0) / sum(odds.values())).log())
    losses = patch_loss(descriptors, labels, groups), sum(terms) / 3
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, descriptors) for loss in losses))
