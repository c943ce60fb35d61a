import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pdml
from pdml.gallery.index import index
from pdml.network.storage import save_network
from pdml.sources.toybirds import draw_toybirds
from tests.support import literal_posterior


@pytest.fixture(scope="module")
def shop(tmp_path_factory, model):
    """A gallery of 6 species with 5 images each, and 25 queries of each of those and of 2 more."""
    folder = tmp_path_factory.mktemp("shop")
    rows = draw_toybirds(folder, species=8, images=30, seed=0)[["path", "label"]]
    is_stocked = (rows.index % 30 < 5) & (rows.index < 180)
    rows[is_stocked].to_csv(folder / "stock.csv", index=False)
    rows[rows.index % 30 >= 5].to_csv(folder / "queries.csv", index=False)
    index(folder / "stock.csv", folder / "gallery", model)
    return folder


@pytest.fixture
def gallery(shop, tmp_path):
    return shutil.copytree(shop / "gallery", tmp_path / "gallery")


def test_an_answer_is_the_literal_posterior_of_its_own_image(shop, model):
    gallery = pdml.load_gallery(shop / "gallery", "cpu")
    paths = pd.read_csv(shop / "queries.csv")["path"][::5].tolist()
    answers, items = gallery.query(paths, k=3), model.embed(paths)
    for row, answer in enumerate(answers):
        labels, unknown = literal_posterior(
            model.posterior, model.network.graph, items[row], gallery.embeddings, gallery.labels
        )
        best = sorted(labels, key=labels.get, reverse=True)[:5]
        found = {each.label: each.probability for each in answer.labels}
        assert list(found) == best
        assert found == pytest.approx({label: labels[label] for label in best}, abs=1e-3)
        assert answer.unknown == pytest.approx(unknown, abs=1e-3)
        assert answer.label == (best[0] if labels[best[0]] >= 0.5 else None)
        nearest = model.distance(items[row], gallery)[0].argsort()[:3]
        assert [match.path for match in answer.matches] == [gallery.paths[i] for i in nearest]
        assert answer.confidence == pytest.approx(labels[answer.matches[0].label], abs=1e-3)
    assert {answer.label is None for answer in answers} == {True, False}
    sure = [answer.confidence for answer in answers]
    assert model.confidence(items, gallery).tolist() == pytest.approx(sure, abs=1e-4)
    assert gallery.query(paths[0], absent_share=0.99)[0].unknown > answers[0].unknown


def test_junk_is_no_match_even_for_a_gallery_of_one_image(shop, model, tmp_path):
    pd.read_csv(shop / "stock.csv")[:1].to_csv(tmp_path / "one.csv", index=False)
    index(tmp_path / "one.csv", tmp_path / "one", model)
    gallery = pdml.load_gallery(tmp_path / "one", "cpu")
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    for answer in gallery.query([noise, Image.new("RGB", (64, 64)), Image.new("L", (9, 9), 255)]):
        assert answer.label is None and answer.confidence < 0.5 < answer.unknown
    assert gallery.query(Image.open(gallery.paths[0]))[0].label == gallery.labels[0]


def test_search_takes_folders_and_tables_and_loses_no_answer_to_a_bad_file(shop, run, tmp_path):
    folder = shutil.copytree(next((shop / "images").iterdir()), tmp_path / "=queries")
    (folder / "003.jpg").write_text("broken")
    (tmp_path / "box.csv").write_text("path,x_1,x_2,y_1,y_2\n./=queries/000.jpg,0,30,0,30\n")
    words = "search", folder, tmp_path / "box.csv", "--gallery", shop / "gallery", "--json"
    printed = json.loads(run(*words, "--csv", tmp_path / "out.csv", fails="1 of 31 queries"))
    assert [row for row, answer in enumerate(printed) if "error" in answer] == [3]
    keys = {"query", "matches", "confidence", "labels", "unknown", "label"}
    assert set(printed[0]) == keys and set(printed[0]["labels"][0]) == {
        "label",
        "probability",
        "match",
    }
    assert printed[30]["matches"] != printed[0]["matches"]
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["error"].notna().tolist() == [row == 3 for row in range(31)]
    assert table["unknown"][9] == pytest.approx(printed[9]["unknown"], rel=1e-3)
    run(*words, "--csv", tmp_path / "box.csv", fails="overwrite")
    with pytest.raises(pdml.PdmlError, match=r"003\.jpg"):
        pdml.load_gallery(shop / "gallery").query(sorted(folder.iterdir()))


def test_evaluate_scores_the_answers_and_leaves_out_copies(shop, run, tmp_path):
    queries, stock = (pd.read_csv(shop / f"{name}.csv") for name in ("queries", "stock"))
    Image.open(stock["path"][1]).resize((100, 100)).save(tmp_path / "small.jpg")
    copies = stock[:2].assign(path=[stock["path"][0], tmp_path / "small.jpg"])
    pd.concat([copies, queries]).to_csv(tmp_path / "all.csv", index=False)
    scores = json.loads(
        run("evaluate", tmp_path / "all.csv", "--gallery", shop / "gallery", "--json")
    )
    assert (scores["queries"], scores["absent"], scores["copies"]) == (200, 50, 2)

    answers = pdml.load_gallery(shop / "gallery", "cpu").query(queries["path"])
    right = queries["label"] == [answer.labels[0].label for answer in answers]
    answered = np.array([answer.label is not None for answer in answers])
    probability = pd.Series([answer.labels[0].probability for answer in answers])
    gaps = (probability - right).groupby((probability * 10).astype(int).clip(upper=9)).sum()
    unknown = np.array([answer.unknown for answer in answers])
    expected = {
        "accuracy": right[:150].mean(),
        "ece": gaps.abs().sum() / 200,
        "unknown_auroc": (unknown[150:, None] > unknown[:150]).mean(),
        "answered": answered.mean(),
        "precision": right[answered].mean(),
    }
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value, abs=1e-3)
        assert scores[f"{name}_low"] < scores[f"{name}_high"]
    assert scores["precision@50%"] == scores["precision"]
    assert "threshold answered precision" in " ".join(
        run("evaluate", shop / "queries.csv", "--gallery", shop / "gallery").split()
    )
    run(
        "evaluate", shop / "stock.csv", "--gallery", shop / "gallery", fails="every query is a copy"
    )
    queries.assign(label="x").to_csv(tmp_path / "x.csv", index=False)
    run("evaluate", tmp_path / "x.csv", "--gallery", shop / "gallery", fails="no query has one of")


def test_a_calibration_is_used_until_the_gallery_outgrows_it(shop, gallery, model, run, caplog):
    words = shop / "queries.csv", "--gallery", gallery
    run("calibrate", *words, "--precision", 0.99, fails="at least 230 queries")
    run("calibrate", *words, "--precision", 95, fails="between 0 and 1")
    before = json.loads(run("evaluate", *words, "--json"))
    run("calibrate", *words, "--precision", 0.3)
    after = json.loads(run("evaluate", *words, "--json"))
    assert after["ece"] < before["ece"] and after["threshold"] != 0.5
    assert after["precision"] >= 0.3 and after["answered"] > 0

    index(shop / "stock.csv", gallery, model)
    assert pdml.load_gallery(gallery).posterior.threshold == after["threshold"]
    assert "changed since" not in caplog.text
    index(shop / "queries.csv", gallery, model)
    caplog.clear()
    pdml.load_gallery(gallery)
    assert "changed since it was calibrated" in caplog.text


def test_a_model_with_no_confidence_gains_one_from_queries(shop, model, run, tmp_path, caplog):
    save_network(model.network, tmp_path / "bare", confidence=None)
    index(shop / "stock.csv", tmp_path / "gallery", pdml.load(tmp_path / "bare", "cpu"))
    gallery = pdml.load_gallery(tmp_path / "gallery", "cpu")
    queries = pd.read_csv(shop / "queries.csv")
    [answer] = gallery.query(queries["path"][0])
    assert len(answer.labels) == len(answer.matches) == 5
    queries[:150].to_csv(tmp_path / "present.csv", index=False)
    run(
        "calibrate", tmp_path / "present.csv", "--gallery", tmp_path / "gallery", "--precision", 0.6
    )
    assert "Hardly any query" in caplog.text
    unknown = [
        each.unknown for each in pdml.load_gallery(tmp_path / "gallery").query(queries["path"])
    ]
    assert np.mean(unknown[150:]) > np.mean(unknown[:150]) > 0.05


def test_indexing_with_a_refitted_model_takes_its_confidence(shop, gallery, model, tmp_path):
    refitted = replace(model.posterior, absent_share=0.75)
    save_network(model.network, tmp_path / "refitted", confidence=asdict(refitted))
    index(shop / "stock.csv", gallery, pdml.load(tmp_path / "refitted", "cpu"))
    assert pdml.load_gallery(gallery).posterior == refitted


def test_rows_from_a_vector_database_get_the_gallerys_own_answer(shop, gallery, model, run):
    run("calibrate", shop / "queries.csv", "--gallery", gallery, "--precision", 0.3)
    run("export", "--gallery", gallery, "--out", gallery.with_suffix(".onnx"), fails=".parquet")
    run("export", "--gallery", gallery, "--out", gallery.with_suffix(".parquet"))
    rows, stored = pd.read_parquet(gallery.with_suffix(".parquet")), pdml.load_gallery(gallery)
    item = model.embed(pd.read_csv(shop / "queries.csv")["path"][0])
    distances = ((np.stack(rows["vector"]) - model.search_vectors(item).numpy()) ** 2).sum(1)
    assert distances == pytest.approx(model.distance(item, stored)[0].numpy(), rel=0.2)

    [expected] = stored.query(item, k=3)
    assert pdml.rank(model, item, rows, k=3) == expected
    of_two_labels = rows[rows["label"].isin([each.label for each in expected.labels[:2]])]
    found = pdml.rank(model, item, of_two_labels.to_dict("records"))
    rest = 1 - expected.unknown - sum(each.probability for each in expected.labels[:2])
    assert found.unknown == pytest.approx(expected.unknown, abs=rest + 0.02)
    with pytest.raises(pdml.PdmlError, match="another model"):
        pdml.rank(model, item, rows.assign(gallery=rows["gallery"].str.replace(model.identity, "")))
