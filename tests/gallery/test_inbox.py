"""What becomes of a review's decisions when its photographs are moved, edited or replaced."""

import shutil

import pytest
import torch
from PIL import Image

import pdml
from pdml.gallery.review import Review
from pdml.images import reading
from pdml.network.patches import PatchHead, PatchLayout
from pdml.network.storage import save_network
from pdml.sources import hashes
from tests.support import PHOTOS, labels_in, random_network

BOX = (0, 0, 90, 100)


@pytest.fixture
def inbox(birds, folder, tmp_path):
    """0.jpg is labelled Ginger, a box in 1.jpg is labelled Tom, and 2.jpg is undecided."""
    (inbox := tmp_path / "inbox").mkdir()
    for number in range(3):
        shutil.copy(birds["path"].iloc[-1 - 6 * number], inbox / f"{number}.jpg")
    with Review(inbox, folder, device="cpu") as review:
        first, second, _ = review.pending()
        review.decide({first: "Ginger", review.find(second.key, BOX): "Tom"})
    return inbox


def cats(folder):
    """The images that carry the review's labels."""
    labels = labels_in(folder)
    return {path: label for path, label in labels.items() if label in ("Ginger", "Tom")}


def cats_in(inbox):
    return {str(inbox / "0.jpg"): "Ginger", str(inbox / "1.jpg"): "Tom"}


@pytest.mark.parametrize("was_dropped", [False, True])
def test_reviewing_a_moved_inbox_finds_its_photographs_again(inbox, folder, was_dropped, caplog):
    moved = inbox.rename(inbox.with_name("done"))
    if was_dropped:
        pdml.reindex(folder)
        assert not cats(folder) and "labelled in a review" in caplog.text
    with Review(moved, folder, device="cpu") as review:
        assert [each.items[0].path for each in review.pending()] == [str(moved / "2.jpg")]
    pdml.reindex(folder)
    assert cats(folder) == cats_in(moved) and len(labels_in(folder)) == 14


@pytest.mark.parametrize("is_copied_first", [False, True])
def test_decisions_and_boxes_follow_into_an_indexed_folder(inbox, photos, folder, is_copied_first):
    shutil.copytree(inbox, photos / "filed")
    if is_copied_first:
        pdml.index(photos, folder)
    shutil.rmtree(inbox)
    pdml.reindex(folder)
    table = pdml.load_gallery(folder, "cpu").table
    found = table[table["label"].isin(["Ginger", "Tom"])]
    assert set(found[["path", "label", "box"]].itertuples(index=False)) == {
        (str(photos / "filed/0.jpg"), "Ginger", None),
        (str(photos / "filed/1.jpg"), "Tom", BOX),
    }


@pytest.mark.parametrize("noticed_by", ["review", "reindex", "index"])
def test_a_reused_name_neither_takes_nor_erases_a_decision(inbox, photos, folder, noticed_by):
    if noticed_by == "index":
        (inbox / "1.jpg").unlink()
        pdml.index(inbox, folder, labels=False)
    away = (inbox / "0.jpg").rename(inbox.with_name("away.jpg"))
    (inbox / "2.jpg").rename(inbox / "0.jpg")
    if noticed_by == "review":
        with Review(inbox, folder, device="cpu") as review:
            review.decide({next(review.pending()): "a"})
    else:
        pdml.reindex(folder)
    assert "Ginger" not in cats(folder).values()
    filed = away.rename(photos / "a/filed.jpg")
    pdml.index(photos, folder)
    pdml.reindex(folder)
    assert [path for path, label in cats(folder).items() if label == "Ginger"] == [str(filed)]


@pytest.mark.parametrize("moves_to_another_model", [False, True])
def test_saving_a_photograph_again_keeps_its_decision(inbox, folder, moves_to_another_model):
    for path in inbox.iterdir():
        Image.open(path).save(path, quality=95, comment="a keyword")
    save_network(random_network(), other := inbox.with_name("other"))
    pdml.reindex(folder, other if moves_to_another_model else None)
    assert cats(folder) == cats_in(inbox)
    with Review(inbox, folder, device="cpu") as review:
        assert len(list(review.pending())) == 1


def test_a_file_that_is_replaced_during_a_review_lends_its_vector_to_no_other(inbox, folder):
    save_network(random_network(), other := inbox.with_name("other"))
    with Review(inbox, folder, device="cpu") as review:
        [encounter] = review.pending()
        pdml.reindex(folder, other)  # so that it must be embedded again
        shutil.copy(inbox / "0.jpg", inbox / "2.jpg")
        with pytest.raises(pdml.PdmlError, match="changed"):
            review.decide({encounter: "a"})


def test_indexing_and_reviewing_decode_an_image_once(inbox, photos, folder, birds, monkeypatch):
    decoded, decode = [], reading.decode
    monkeypatch.setattr(reading, "decode", lambda *given: decoded.append(1) or decode(*given))
    shutil.copy(birds["path"].iloc[-2], photos / "a/new.jpg")
    shutil.copy(birds["path"].iloc[-3], inbox / "3.jpg")
    pdml.index(photos, folder)
    with Review(inbox, folder, device="cpu") as review:
        review.decide(dict.fromkeys(review.pending(), "a"))
    assert len(decoded) == 2


def test_patches_last_through_review_undo_backup_and_changes_of_model(inbox, folder, model):
    network = random_network(**PHOTOS)
    network.patch_head = PatchHead(PatchLayout(128, (0, 1), 16, 32), network.backbone)
    network.patch_head.weights.fill_(0.25)
    save_network(network, other := inbox.with_name("other"))

    def check(folder):
        gallery = pdml.load_gallery(folder, "cpu")
        fresh = gallery.model.embed(gallery.paths, gallery.table["box"].tolist())
        found, expected = (gallery.model.search(fresh, each) for each in (gallery, fresh))
        torch.testing.assert_close(found.distances, expected.distances, atol=0.01, rtol=0)
        assert cats(folder) == cats_in(inbox)
        return gallery.embeddings.patches

    with Review(inbox, folder, device="cpu") as review:
        pdml.reindex(folder, other)
        [encounter] = review.pending()
        review.undo(review.decide({encounter: None}))
        assert review.answers([encounter])[0].matches
        review.decide({encounter: "a"})
    pdml.backup(folder, copy := inbox.with_name("copy"))
    moved = folder.rename(inbox.with_name("moved"))
    assert check(copy).read().any(1).all() and check(moved).read().any(1).all()
    loaded = pdml.load_gallery(moved, "cpu")
    pdml.reindex(moved, model)
    assert check(moved) is None
    with pytest.raises(pdml.PdmlError, match="load it again"):  # its patches are gone
        loaded.query(inbox / "2.jpg")


def test_a_skip_lasts_through_a_change_of_model(inbox, folder):
    save_network(random_network(), other := inbox.with_name("other"))
    with Review(inbox, folder, device="cpu") as review:
        review.skip(next(review.pending()))
    pdml.reindex(folder, other)
    with Review(inbox, folder, device="cpu") as review:
        assert not list(review.pending()) and review.progress()["skipped"] == 1


def test_index_points_out_two_spellings_of_a_label(inbox, folder, caplog):
    (inbox / "more.csv").write_text("path,label\n2.jpg,ginger\n")
    pdml.index(inbox / "more.csv", folder)
    assert "'ginger' and 'Ginger' are different labels" in caplog.text


def test_a_box_follows_files_that_were_only_just_written(photos, folder, request, monkeypatch):
    for tick in ("_FINE_TICK", "_COARSE_TICK"):
        monkeypatch.setattr(hashes, tick, 3600)
    request.getfixturevalue("inbox").rename(photos / "filed")
    pdml.reindex(folder)
    tom = pdml.load_gallery(folder, "cpu").table.query("label == 'Tom'")
    assert tom[["path", "box"]].to_numpy().tolist() == [[str(photos / "filed/1.jpg"), BOX]]
