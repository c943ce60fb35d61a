import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pdml
from pdml.confidence.posterior import Posterior
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import writing
from pdml.gallery.decisions import Choice, decide, rename_label
from pdml.gallery.inbox import Inbox
from pdml.gallery.index import index
from pdml.gallery.items import identified, items_of
from pdml.gallery.outcomes import outcomes_without_queries
from pdml.model.model import Model
from pdml.network.storage import save_network
from pdml.sources.toybirds import draw_toybirds
from tests.confidence.literal import literal_posterior


@pytest.fixture(scope="module")
def shop(tmp_path_factory, model):
    """A gallery of 6 species with 5 images each, and 25 queries of each of those and of 2 more."""
    folder = tmp_path_factory.mktemp("shop")
    rows = draw_toybirds(folder, species=8, images=30, seed=0)[["path", "label"]]
    is_stocked = (rows.index % 30 < 5) & (rows.index < 180)
    rows[is_stocked].to_csv(folder / "stock.csv", index=False)
    rows[rows.index % 30 >= 5].to_csv(folder / "queries.csv", index=False)
    boxed = rows[5:8].assign(sequence=["x", "", "x"])
    boxed[["x_1", "y_1", "x_2", "y_2"]] = [[""] * 4, [0, 1, 50, 60], [""] * 4]
    boxed.to_csv(folder / "box.csv", index=False)
    index(folder / "stock.csv", folder / "gallery", model)
    return folder


@pytest.fixture(autouse=True)
def own_cache(shop, monkeypatch):
    monkeypatch.setattr("pdml.gallery.labelled.user_cache_path", lambda name: shop / "cache")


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


def scores_of(run, queries, gallery):
    return json.loads(run("evaluate", queries, "--gallery", gallery, "--json"))


def stored_bytes(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_precision_out_of_reach_changes_nothing_and_names_one_within_reach(
    shop, gallery, run, monkeypatch
):
    words = "calibrate", shop / "queries.csv", "--gallery", gallery
    highest = scores_of(run, shop / "queries.csv", gallery)["highest_precision"]
    monkeypatch.setattr(Model, "embed", None)  # the queries have been embedded once
    before = stored_bytes(gallery)
    run(*words, "--precision", 0.99, fails=f"--precision {highest:g}. It needs at least 230")
    run(*words, "--precision", 95, fails="between 0 and 1")
    run(*words, "--precision", 0.5, "--threshold", 0.5, fails="not both")
    assert stored_bytes(gallery) == before
    run(*words, "--precision", highest)
    scores = scores_of(run, shop / "queries.csv", gallery)
    assert scores["precision"] >= highest and scores["answered"] > 0
    assert pdml.load_gallery(gallery).calibration.precision == highest


def test_calibrate_fits_the_probabilities_and_a_threshold_by_hand_keeps_them(shop, gallery, run):
    before = scores_of(run, shop / "queries.csv", gallery)
    run("calibrate", shop / "queries.csv", "--gallery", gallery)
    fitted = scores_of(run, shop / "queries.csv", gallery)
    assert fitted["ece"] < before["ece"] and fitted["threshold"] == 0.5
    run("calibrate", "--gallery", gallery, "--threshold", 0.7)
    strict = scores_of(run, shop / "queries.csv", gallery)
    assert (strict["ece"], strict["answered"]) == (fitted["ece"], fitted["answered@70%"])
    run("calibrate", "--gallery", gallery, "--threshold", 0)
    answers = pdml.load_gallery(gallery).query(pd.read_csv(shop / "queries.csv")["path"][::2])
    is_likelier = [answer.labels[0].probability > answer.unknown for answer in answers]
    assert [answer.label is not None for answer in answers] == is_likelier
    assert not all(is_likelier)


def test_a_gallery_stored_with_never_says_so_until_it_is_calibrated_again(
    shop, gallery, model, run, caplog, tmp_path
):
    with writing(gallery) as store:
        Calibration(replace(model.posterior, threshold=2.0), 0.95, {"a": 1}).save(store)
    run("search", shop / "box.csv", "--gallery", gallery, "--csv", tmp_path / "out.csv")
    assert 'every answer is "no match"' in caplog.text
    assert pd.read_csv(tmp_path / "out.csv")["note"].str.contains("pdml calibrate").all()
    run("calibrate", shop / "queries.csv", "--gallery", gallery)
    assert pdml.load_gallery(gallery).warnings == []


@pytest.mark.parametrize("size", [30, 30_000])
def test_a_calibration_is_stale_once_labels_or_images_have_been_exchanged(size):
    contents = np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)
    table = pd.DataFrame({"content": contents, "label": list("abcdef") * (size // 6)})
    calibration = Calibration.of(Posterior(), 0.9, table)
    assert calibration.warnings(table[size // 30 :]) == []
    exchanged = table.assign(label=table["label"].replace({"a": "b", "b": "a"}))
    for changed in exchanged, table.assign(content=contents + 1), table[: size // 2]:
        assert "0.9 is no longer assured" in calibration.warnings(changed)[0]


def test_a_calibration_lasts_through_indexing_and_warns_of_a_change(shop, gallery, model, caplog):
    pdml.calibrate(shop / "queries.csv", gallery, threshold=0.6)
    index(shop / "stock.csv", gallery, model)
    assert pdml.load_gallery(gallery).threshold == 0.6 and "changed since" not in caplog.text
    index(shop / "queries.csv", gallery, model)
    caplog.clear()
    [warning] = pdml.load_gallery(gallery).warnings
    assert "changed since it was calibrated" in warning and warning in caplog.text


def test_with_no_queries_each_image_is_searched_for_outside_its_sequence(
    shop, model, run, tmp_path, caplog
):
    rows = pd.read_csv(shop / "queries.csv")
    rows.assign(sequence=rows.index // 5).to_csv(tmp_path / "visits.csv", index=False)
    index(tmp_path / "visits.csv", tmp_path / "gallery", model)
    run("calibrate", "--gallery", tmp_path / "gallery")
    stored = pdml.load_gallery(tmp_path / "gallery", "cpu")
    assert "Fresh photographs will do worse" in caplog.text and stored.posterior != model.posterior
    outcomes = outcomes_without_queries(stored)
    assert len(outcomes) == 40 and set(outcomes.evidence.images[outcomes.is_right].tolist()) == {20}
    rows.assign(sequence=rows["label"]).to_csv(tmp_path / "visits.csv", index=False)
    index(tmp_path / "visits.csv", tmp_path / "gallery", model)
    run("calibrate", "--gallery", tmp_path / "gallery", fails="Give labelled queries")


def test_decisions_calibrate_with_the_answers_as_they_stood(shop, gallery, model, caplog):
    stored, rows = pdml.load_gallery(gallery, "cpu"), pd.read_csv(shop / "queries.csv")[::4]
    items = model.embed(rows["path"])
    answers = stored.query(items)
    choices = [
        Choice(item, item.label, stored.record(answer))
        for item, answer in zip(identified(items_of(rows)), answers, strict=True)
    ]
    Inbox(gallery, model).embed([choice.item for choice in choices])
    decide(gallery, choices, model.identity)
    rename_label(gallery, rows["label"][0], "renamed")
    table = outcomes_without_queries(pdml.load_gallery(gallery, "cpu")).table(stored.posterior)
    assert table["unknown"].tolist() == pytest.approx([each.unknown for each in answers], abs=1e-5)
    right = rows["label"] == [answer.labels[0].label for answer in answers]
    assert table["right"].tolist() == right.tolist()
    assert table["absent"].tolist() == (rows.index >= 150).tolist()
    pdml.calibrate(None, gallery)
    assert "will do worse" not in caplog.text and pdml.load_gallery(gallery).calibration


def test_copies_are_recognised_while_the_photographs_are_offline(photos, folder, run, tmp_path):
    queries = shutil.move(photos, tmp_path / "queries")
    for path in sorted(queries.glob("*/*.jpg"))[::2]:
        Image.open(path).resize((100, 100)).save(path)
    run("evaluate", queries, "--gallery", folder, fails="every query is a copy")


def test_a_model_that_was_never_fitted_answers_from_the_start(shop, model, run, tmp_path):
    save_network(model.network, tmp_path / "bare", confidence=None)
    index(shop / "stock.csv", tmp_path / "gallery", pdml.load(tmp_path / "bare", "cpu"))
    scores = scores_of(run, shop / "queries.csv", tmp_path / "gallery")
    assert scores["answered"] > 0.3 and scores["precision"] > 0.4
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    assert pdml.load_gallery(tmp_path / "gallery").query(noise)[0].label is None


def test_labels_match_whatever_their_case_and_spacing(shop, run, tmp_path, caplog):
    rows = pd.read_csv(shop / "queries.csv")
    rows.assign(label=rows["label"].str.upper().str.replace("-", " -")).to_csv(tmp_path / "q.csv")
    assert scores_of(run, tmp_path / "q.csv", shop / "gallery")["absent"] == 50
    [message] = [each for each in caplog.messages if "lacks these labels" in each]
    assert message.count("'") == 4 and rows["label"][199].upper().replace("-", " -") in message


def test_one_photograph_many_times_proves_nothing(shop, gallery, run, tmp_path):
    path, label = pd.read_csv(shop / "queries.csv").iloc[0]
    (tmp_path / "many" / label).mkdir(parents=True)
    for quality in range(50, 95):
        Image.open(path).save(tmp_path / "many" / label / f"{quality}.jpg", quality=quality)
    words = "calibrate", tmp_path / "many", "--gallery", gallery, "--precision", 0.95
    run(*words, fails="there are 1. Copies")


def test_a_query_does_not_find_its_own_file(shop, tmp_path):
    gallery = pdml.load_gallery(shop / "gallery", "cpu")
    path = Path(gallery.paths[0])
    (tmp_path / "link.jpg").symlink_to(path)
    [expected] = gallery[1:].query(path, k=100)
    with path.open("rb") as file:
        answers = gallery.query([path, tmp_path / "link.jpg", path.read_bytes(), file], k=100)
    answers += gallery.query(gallery[0], k=100, files=[path])
    for answer in answers:
        assert answer.in_gallery and len(answer.matches) == 29
        assert answer.matches[0].path == expected.matches[0].path
        assert answer.unknown == pytest.approx(expected.unknown, abs=0.01)
    [copy] = gallery.query(shutil.copy(path, tmp_path / path.name))
    assert copy.matches[0].path == str(path) and not copy.in_gallery
    [both] = gallery.query(gallery.paths[:2], k=100, sequences=["visit"] * 2)
    assert {match.path for match in both.matches} == set(gallery.paths[2:])


def test_five_labels_bring_their_nearest_images_however_deep_the_gallery(shop):
    gallery = pdml.load_gallery(shop / "gallery", "cpu")
    deep, item = gallery[list(range(30)) * 20], gallery[7]
    [answer], distances = deep.query(item), gallery.model.distance(item, gallery)[0].view(6, 5)
    assert len({each.label for each in answer.labels}) == 5
    for each in answer.labels:
        number = gallery.classes.names.index(each.label)
        assert each.match.path == gallery.paths[5 * number + distances[number].argmin()]


def test_the_answers_table_has_a_row_for_each_photograph_and_can_be_indexed(shop, run, tmp_path):
    words = "search", shop / "box.csv", "--gallery", shop / "gallery", "--json"
    printed = json.loads(run(*words, "--csv", tmp_path / "out.csv"))
    assert [len(answer.get("queries", [])) for answer in printed] == [2, 0]
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["unknown"][0] == table["unknown"][2] != table["unknown"][1]
    assert table["label"].isna().tolist() == table["note"].notna().tolist()
    table.assign(label=["a", "b", "a"]).to_csv(tmp_path / "out.csv", index=False)
    run("index", tmp_path / "out.csv", "--out", tmp_path / "new", "--model", shop / "gallery/model")
    stored = pdml.load_gallery(tmp_path / "new").table[["label", "box", "sequence"]]
    assert stored.to_numpy().tolist() == [
        ["a", None, "x"],
        ["b", (0, 1, 50, 60), ""],
        ["a", None, "x"],
    ]


def test_a_sequence_gets_one_answer_across_batches_and_past_a_bad_file(shop, run, tmp_path):
    gallery, rows = pdml.load_gallery(shop / "gallery", "cpu"), pd.read_csv(shop / "queries.csv")
    rows["sequence"] = rows["label"] + (rows.index % 5).astype(str)
    rows = rows.sample(frac=1, random_state=0)
    paths, names = [*rows["path"], "missing.jpg"], [*rows["sequence"], rows["sequence"].iloc[0]]
    *answers, failed = gallery.query(paths, sequences=names, skip_unreadable=True)
    assert failed.error and [each.sequence for each in answers] == list(dict.fromkeys(names))
    [alone] = gallery.query(answers[0].queries, sequences=["x"] * 5)
    assert alone.unknown == pytest.approx(answers[0].unknown, abs=0.01)
    rows.to_csv(tmp_path / "visits.csv", index=False)
    together = scores_of(run, tmp_path / "visits.csv", shop / "gallery")
    apart = scores_of(run, shop / "queries.csv", shop / "gallery")
    assert together["queries"] == 40 and together["accuracy"] > apart["accuracy"]


def test_indexing_with_a_refitted_model_takes_its_confidence(shop, gallery, model, tmp_path):
    refitted = replace(model.posterior, absent_share=0.75)
    save_network(model.network, tmp_path / "refitted", confidence=asdict(refitted))
    index(shop / "stock.csv", gallery, pdml.load(tmp_path / "refitted", "cpu"))
    assert pdml.load_gallery(gallery).posterior == refitted


def test_rows_from_a_vector_database_get_the_gallerys_own_answer(shop, gallery, model, run):
    run("calibrate", shop / "queries.csv", "--gallery", gallery)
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
