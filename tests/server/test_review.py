"""A review from Python."""

import shutil
import threading

import pytest
from PIL import Image

import pdml
from pdml.gallery import inbox as memory
from pdml.gallery.decisions import AlreadyDecided, decisions
from pdml.gallery.review import Review
from pdml.network.storage import save_network
from tests.support import labels_in, random_network


def names(encounters):
    return ["+".join(item.path[-5:-4] for item in each.items) for each in encounters]


def test_decisions_last_through_index_and_reindex_and_close_the_loop(
    inbox, photos, folder, run, tmp_path
):
    with Review(inbox, folder, device="cpu") as review:
        first, second, third, *_ = review.pending()
        [before] = review.answers([first])
        record = review.gallery().record(before)
        review.decide({first: "z"})
        review.decide({second: None})
        review.skip(third)
        with pytest.raises(AlreadyDecided):
            review.decide({third: "a", first: "a"})
    assert decisions(folder)[0].answer == record  # the answer as it stood before the decision
    run("index", photos, "--out", folder)
    run("reindex", "--gallery", folder)
    with Review(inbox, folder, device="cpu") as review:
        assert names(review.pending()) == list("34567")
        assert review.progress() | {"last_batch": None} == {
            "total": 8, "read": 8, "done": 2, "skipped": 1, "unreadable": [], "last_batch": None
        }  # fmt: skip
    assert {k: v for k, v in labels_in(folder).items() if "/inbox/" in k} == {
        str(inbox / "0.jpg"): "z"
    }


def test_the_first_photograph_does_not_wait_for_the_rest(inbox, folder, monkeypatch):
    for number in range(40):
        Image.new("RGB", (32, 32), (6 * number, 0, 0)).save(inbox / f"later-{number}.png")
    embedded, go, embed = [], threading.Event(), memory.embed_into

    def held(folder, items, model):
        assert not embedded or go.wait(60)
        embedded.extend(items)
        return embed(folder, items, model)

    monkeypatch.setattr(memory, "embed_into", held)
    with Review(inbox, folder, device="cpu") as review:
        first = next(review.pending())
        review.decide({first: review.answers([first])[0].label})
        assert (review.progress()["read"], review.progress()["total"]) == (8, 48)
        go.set()
        assert len(list(review.pending())) == 47
    with Review(inbox, folder, device="cpu") as review:
        assert len(list(review.pending())) == 47
    assert len(embedded) == 48  # and none again after the restart


def test_a_sequence_is_one_encounter(inbox, folder):
    (inbox / "list.csv").write_text("path,sequence\n0.jpg,x\n3.jpg,\n1.jpg,x\n4.jpg,\n")
    with Review(inbox / "list.csv", folder, device="cpu") as review:
        pending = list(review.pending())
        assert names(pending) == ["0+1", "3", "4"]
        assert [answer.label for answer in review.answers(pending)] == ["a", "b", "b"]
        review.decide({pending[0]: "a"})
    (inbox / "list.csv").write_text("path,sequence\n0.jpg,x\n1.jpg,x\n2.jpg,x\n")
    with Review(inbox / "list.csv", folder, device="cpu") as review:
        assert names(review.pending()) == ["2"]


def test_copies_broken_files_and_reused_names(inbox, folder):
    shutil.copy(inbox / "0.jpg", inbox / "8.jpg")
    (inbox / "9.jpg").write_text("broken")
    with Review(inbox, folder, device="cpu") as review:
        first, second, *rest = review.pending()
        assert names(rest) == list("234567")
        review.decide({first: "a", review.find(second.key, (0, 0, 90, 100)): "a"})
        assert names(review.pending()) == list("234567")
        progress = review.progress()
        assert progress["done"] == 3 and "9.jpg" in progress["unreadable"][0]
    assert (0, 0, 90, 100) in list(pdml.load_gallery(folder, "cpu").table["box"])
    for name in ("0.jpg", "1.jpg"):  # the camera has begun to count again
        Image.open(inbox / name).rotate(90).save(inbox / name)
    with Review(inbox, folder, device="cpu") as review:
        assert names(review.pending()) == list("01234567")


def test_an_inbox_that_was_indexed_without_labels_gets_them(inbox, model, run, tmp_path):
    run("index", inbox, "--out", tmp_path / "plain", "--model", model.folder)
    with Review(inbox, tmp_path / "plain", device="cpu") as review:
        first, second, third, *_ = review.pending()
        assert review.answers([first])[0].labels == []
        review.decide({first: "a", second: None})
        assert [each.label for each in review.answers([third])[0].labels] == ["a"]
    assert list(labels_in(tmp_path / "plain").values()) == ["a"] + [""] * 6


def test_a_review_goes_on_after_the_gallery_moves_to_another_model(inbox, folder, run, tmp_path):
    save_network(random_network(), tmp_path / "other")
    with Review(inbox, folder, device="cpu") as review:
        first, second, *_ = review.pending()
        review.decide({first: "a"})
        run("reindex", "--gallery", folder, "--model", tmp_path / "other")
        review.decide({second: "a"})
        assert names(review.pending()) == list("234567")
    assert labels_in(folder)[str(inbox / "1.jpg")] == "a"


def test_a_gallery_is_created_only_with_a_model(inbox, run, tmp_path):
    run("review", inbox, "--gallery", tmp_path / "typo", "--port", 0, fails="--model")
    assert not (tmp_path / "typo").exists()
