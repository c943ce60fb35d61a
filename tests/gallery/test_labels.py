"""Which label an image has, after its folders and tables have been indexed in any order."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pdml
from pdml import PdmlError
from pdml.cli.options import refuse_to_overwrite
from pdml.gallery.index import index
from pdml.gallery.removals import remove
from tests.support import labels_in


class Shop:
    """Makes files under a folder, and indexes them into its gallery."""

    def __init__(self, folder, model, images):
        self.folder, self.model, self.images = folder, model, iter(images)

    def __truediv__(self, name):
        return self.folder / name

    def add(self, *names):
        for name in names:
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(next(self.images), self / name)

    def table(self, name, *rows):
        (self / name).write_text("\n".join(["path,label", *rows]))

    def index(self, name, **options):
        index(self / name, self / "gallery", self.model, **options)
        return self.labels()

    def labels(self):
        labels = labels_in(self / "gallery").items()
        return {str(Path(path).relative_to(self.folder)): label for path, label in labels}


@pytest.fixture
def shop(tmp_path, model, birds):
    return Shop(tmp_path / "shop", model, birds["path"])


def test_a_split_keeps_its_labels_while_the_other_is_unplugged(shop):
    shop.add("d/train/gull/1.jpg", "d/train/tern/1.jpg", "drive/gull/1.jpg")
    (shop / "d/test").symlink_to(shop / "drive")
    before = shop.index("d")
    (shop / "drive").rename(shop / "away")
    assert shop.index("d/train") == shop.index("d") == before
    assert sorted(before.values()) == ["gull", "gull", "tern"]


def test_a_part_is_labelled_or_refused_as_its_whole_would_be(shop):
    shop.add("d/images/gull/1.jpg", "d/images/tern/1.jpg")
    shop.index("d")
    (shop / "d/images").rename(shop / "d/2024")
    assert shop.index("d/2024") == {"d/2024/gull/1.jpg": "gull", "d/2024/tern/1.jpg": "tern"}
    shop.add("d/2025/gull/1.jpg", "d/2025/tern/1.jpg")
    with pytest.raises(PdmlError, match=r"same class names.*--no-labels"):
        shop.index("d/2025")


def test_a_table_in_a_folder_labels_its_parts_and_lets_deleted_files_go(shop):
    shop.add("d/shoot/mon/1.jpg", "d/shoot/tue/2.jpg")
    shop.table("d/labels.csv", "shoot/mon/1.jpg,gull", "shoot/tue/2.jpg,cafe\u0301")
    assert (
        list(shop.index("d").values()) == list(shop.index("d/shoot").values()) == ["gull", "café"]
    )
    (shop / "d/shoot/tue/2.jpg").unlink()
    assert shop.index("d") == {"d/shoot/mon/1.jpg": "gull"}


def test_a_label_lasts_as_long_as_a_source_gives_it(shop):
    shop.add("d/x/1.jpg", "d/y/2.jpg")
    shop.table("a.csv", "d/x/1.jpg,gull")
    shop.table("b.csv", "d/x/1.jpg,wrong", "d/y/2.jpg,tern")
    shop.index("d", labels=False)
    shop.index("a.csv")
    assert shop.index("b.csv") == shop.index("d") == {"d/x/1.jpg": "wrong", "d/y/2.jpg": "tern"}
    shop.table("b.csv", "d/y/2.jpg,")
    assert shop.index("b.csv") == {"d/x/1.jpg": "gull", "d/y/2.jpg": ""}


def test_a_subfolder_that_is_no_label_stays_so(shop):
    shop.add("d/gull/1.jpg", "d/unsorted/1.jpg")
    shop.index("d")
    expected = {"d/gull/1.jpg": "gull", "d/unsorted/1.jpg": ""}
    assert shop.index("d/unsorted", labels=False) == shop.index("d") == expected
    assert shop.index("d/unsorted/1.jpg") == expected


def test_a_copy_does_not_cost_an_absent_image_its_label(shop):
    shop.add("usb/gull/1.jpg", "usb/tern/1.jpg", "e/other.jpg")
    shop.index("usb")
    shutil.copy(shop / "usb/gull/1.jpg", shop / "e")
    (shop / "usb").rename(shop / "away")
    assert shop.index("e")["usb/gull/1.jpg"] == "gull"


def test_one_file_has_one_row_and_a_link_is_removed_alone(shop):
    shop.add("real/gull/1.jpg", "real/tern/1.jpg")
    (shop / "d").symlink_to(shop / "real")
    (shop / "real/tern/wrong.jpg").symlink_to("../gull/1.jpg")
    shop.index("d")
    remove([shop / "d/tern/wrong.jpg"], shop / "gallery")
    shop.table("a.csv", "d/gull/1.jpg,skua")
    assert shop.index("a.csv") == {"real/gull/1.jpg": "skua", "real/tern/1.jpg": "tern"}


def test_a_moved_project_leaves_no_dead_rows(shop):
    shop.add("d/gull/1.jpg", "d/gull/2.jpg", "d/tern/1.jpg")
    shop.index("d")
    (shop / "d/gull/2.jpg").unlink()
    shop.add("d/tern/1.jpg")
    shop.folder = shop.folder.rename(shop.folder.with_name("moved"))
    assert shop.index("d") == {"d/gull/1.jpg": "gull", "d/tern/1.jpg": "tern"}


def test_a_gallery_moved_alone_adopts_no_table_of_the_same_name(shop):
    shop.add("one.jpg", "other/two.jpg")
    shop.table("items.csv", "one.jpg,gull")
    shop.table("other/items.csv", "two.jpg,tern")
    shop.index("items.csv")
    index(shop / "other/items.csv", (shop / "gallery").rename(shop / "other/gallery"), shop.model)
    assert sorted(labels_in(shop / "other/gallery").values()) == ["gull", "tern"]


def test_an_unplugged_drive_keeps_the_images_that_its_folders_table_lists(shop):
    shop.add("d/1.jpg", "drive/2.jpg")
    (shop / "d/linked").symlink_to(shop / "drive")
    shop.table("d/labels.csv", "1.jpg,gull", "linked/2.jpg,tern")
    shop.index("d")
    (shop / "drive").rename(shop / "away")
    assert shop.index("d") == {"d/1.jpg": "gull", "d/linked/2.jpg": "tern"}


def test_a_removal_lasts_until_that_path_is_indexed(shop):
    shop.add("d/gull/1.jpg", "d/gull/2.jpg", "d/tern/1.jpg", "d/skua/1.jpg")
    shop.table("all.csv", "d/gull/1.jpg,gull", "d/skua/1.jpg,skua")
    shop.index("d")
    remove([shop / "d/gull/1.jpg", shop / "d/tern"], shop / "gallery")
    shop.add("d/tern/2.jpg")
    rest = {"d/gull/2.jpg", "d/skua/1.jpg"}
    assert set(shop.index("d")) == set(shop.index("d/gull")) == set(shop.index("all.csv")) == rest
    remove(shop / "all.csv", shop / "gallery")
    assert set(shop.index("d")) == {"d/gull/2.jpg"}
    for name in ("all.csv", "d/tern", "d/gull/1.jpg"):
        shop.index(name)
    assert len(shop.labels()) == len(shop.index("d")) == 5


def test_a_removed_table_can_be_replaced_by_another(shop):
    shop.add("1.jpg")
    shop.table("old.csv", "1.jpg,gull")
    shop.table("new.csv", "1.jpg,tern")
    shop.index("old.csv")
    assert remove(shop / "old.csv", shop / "gallery") == 1
    assert shop.index("new.csv") == {"1.jpg": "tern"}


def test_exclusions_are_remembered_and_recycle_bins_skipped(shop):
    shop.add("d/gull/1.jpg", "d/gull/1_small.jpg", "d/tern/1.jpg", "d/old/gull/1.jpg")
    shop.add("d/#recycle/c/1.jpg", "d/lost+found/1.jpg", "d/@Recently-Snapshot/gull/1.jpg")
    assert len(shop.index("d", exclude="old/")) == 3
    expected = {"d/gull/1.jpg": "gull", "d/tern/1.jpg": "tern"}
    assert shop.index("d", exclude=["*_small.*"]) == shop.index("d/gull") == expected
    pdml.reindex(shop / "gallery")
    assert shop.labels() == expected
    assert len(shop.index("d", exclude=["", "old"])) == 3
    shop.add("d/tern/[draft].jpg")
    assert len(shop.index("d", exclude=[str(shop / "d/../d/gull"), "[draft].jpg"])) == 1


def test_a_label_outlasts_changes_around_its_folder(shop):
    shop.add("d/birds/robin/1.jpg", "d/birds/wren/1.jpg", "d/cover.jpg")
    assert list(shop.index("d").values()) == ["robin", "wren", ""]
    shop.add("d/fish/cod/1.jpg", "d/birds/robin/2.jpg", "d/birds/tit/1.jpg")
    assert sorted(shop.index("d").values()) == ["", "fish/cod", "robin", "robin", "tit", "wren"]
    shop.add("d/birds/owl/1.jpg")
    assert shop.index("d/birds/owl")["d/birds/owl/1.jpg"] == "owl"


def test_a_rescan_does_not_undo_a_correction_from_a_table(shop):
    shop.add("d/gull/1.jpg", "d/tern/1.jpg")
    shop.index("d")
    shop.table("fix.csv", "d/gull/1.jpg,skua")
    assert shop.index("fix.csv")["d/gull/1.jpg"] == shop.index("d")["d/gull/1.jpg"] == "skua"
    assert shop.index("d", labels=True)["d/gull/1.jpg"] == "gull"
    pdml.reindex(shop / "gallery")
    assert shop.labels()["d/gull/1.jpg"] == "gull"


@pytest.mark.parametrize("damage", [b"", b"\0\1\2", b"file,kind\nimg/1.jpg,gull", None])
def test_a_table_that_stops_being_readable_is_an_error(shop, damage):
    shop.add("d/img/1.jpg", "d/img/2.jpg")
    shop.table("d/labels.csv", "img/1.jpg,gull", "img/2.jpg,tern")
    before, table = shop.index("d"), shop / "d/labels.csv"
    table.unlink() if damage is None else table.write_bytes(damage)
    for name in ("d", "d/img"):
        with pytest.raises(PdmlError, match=r"CSV.*--labels"):
            shop.index(name)
    assert shop.labels() == before
    assert set(shop.index("d", labels=True).values()) == {"img"}


def test_a_change_of_case_renames_a_class_on_a_disk_that_ignores_case(shop, monkeypatch):
    shop.add("d/robin/1.jpg", "d/wren/1.jpg")
    shop.index("d")
    (shop / "d/robin").rename(shop / "d/Robin")
    stat = os.stat
    monkeypatch.setattr(
        os, "stat", lambda path, **given: stat(str(path).replace("/robin", "/Robin"), **given)
    )
    assert (shop / "d/robin/1.jpg").exists()
    assert shop.index("d") == {"d/Robin/1.jpg": "Robin", "d/wren/1.jpg": "wren"}


def test_a_lone_folder_is_a_class_only_if_the_gallery_had_labels(shop):
    shop.add("holiday/1.jpg", "d/toy_train/1.jpg", "d/pregnancy_test/1.jpg", "new/Ginger/1.jpg")
    for name in ("holiday", "d", "new/Ginger"):
        shop.index(name)
    pdml.reindex(shop / "gallery")
    assert list(shop.labels().values()) == ["", "pregnancy_test", "toy_train", "Ginger"]
    for batch in ("holiday/2.jpg", "holiday/3.jpg"):
        shutil.rmtree(shop / "holiday")
        shop.add(batch, "inbox/1.jpg")
        assert shop.index("holiday")[batch] == shop.index("inbox")["inbox/1.jpg"] == ""


def test_a_lone_folder_becomes_a_class_beside_a_second_one(shop):
    shop.add("d/robin/1.jpg")
    assert shop.index("d") == {"d/robin/1.jpg": ""}
    shop.add("d/wren/1.jpg")
    shop.index("d/wren")
    assert list(shop.index("d").values()) == ["robin", "wren"]


def test_a_table_gives_sequences_and_keeps_queries_out(shop):
    shop.add("1.jpg", "2.jpg")
    (shop / "a.csv").write_text(
        "path,label,sequence,is_gallery\n1.jpg,a\u00a0b,s,\n2.jpg,c,s,False"
    )
    assert shop.index("a.csv") == {"1.jpg": "a b"}
    assert pdml.load_gallery(shop / "gallery").table["sequence"].tolist() == ["s"]


def test_answers_can_be_corrected_and_indexed(shop, run):
    shop.add("d/gull/1.jpg", "d/tern/1.jpg", "inbox/1.jpg", "inbox/2.jpg")
    shop.index("d")
    run("search", shop / "inbox", "--gallery", shop / "gallery", "--csv", shop / "inbox/out.csv")
    answers = pd.read_csv(shop / "inbox/out.csv").assign(label=["'-skua", ""])
    answers.to_csv(shop / "inbox/out.csv", sep=";", index=False)
    assert list(shop.index("inbox/out.csv").values()) == ["gull", "tern", "-skua", ""]


def test_an_unmounted_drive_is_offline_and_a_large_loss_needs_a_flag(shop, monkeypatch, caplog):
    shop.add("d/gull/1.jpg", "d/usb/1.jpg", *(f"d/tern/{number}.jpg" for number in range(6)))
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: Path(path).name == "usb")
        before = shop.index("d")
    shutil.rmtree(shop / "d/usb")
    assert shop.index("d") == before and "1 images are offline" in caplog.text
    shutil.rmtree(shop / "d/tern")
    with pytest.raises(PdmlError, match=r"6 of the 8 images.*--drop-missing"):
        shop.index("d")
    assert shop.labels() == before
    assert shop.index("d", drop_missing=True) == {"d/gull/1.jpg": "gull"}


def test_a_source_that_is_missing_as_a_whole_is_offline(shop):
    shop.add("d/gull/1.jpg", "d/tern/1.jpg", "usb/skua/1.jpg", "one.jpg")
    for name in ("d", "usb"):
        before = shop.index(name)
    shop.index("one.jpg")
    shutil.rmtree(shop / "usb")
    (shop / "one.jpg").unlink()
    pdml.reindex(shop / "gallery")
    assert shop.labels() == before
    pdml.reindex(shop / "gallery", drop_missing=True)
    assert len(shop.labels()) == 2


def test_a_copied_gallery_adopts_no_other_photographs_of_the_same_size(shop):
    shop.add("a/d/gull/1.jpg", "a/d/tern/1.jpg")
    index(shop / "a/d", shop / "a/gallery", shop.model)
    shutil.copytree(shop / "a", shop / "b")
    other = shop / "b/d/gull/1.jpg"
    other.write_bytes(other.read_bytes()[:-3] + b"\0\xff\xd9")
    assert set(labels_in(shop / "b/gallery")) == {
        str(shop / "a/d/gull/1.jpg"),
        str(shop / "b/d/tern/1.jpg"),
    }


def test_outputs_never_overwrite_a_gallery_or_its_labels(shop):
    shop.add("d/img/1.jpg", "d/img/2.jpg")
    shop.table("d/labels.csv", "img/1.jpg,gull", "img/2.jpg,tern")
    shop.index("d")
    gallery = pdml.load_gallery(shop / "gallery")
    own = ["gallery.sqlite", "gallery.sqlite-wal", "approximate.faiss", "model/model.json"]
    for name in ["d/labels.csv", "d/img/2.jpg", *(f"gallery/{each}" for each in own)]:
        with pytest.raises(PdmlError, match="overwrite"):
            refuse_to_overwrite(shop / name, [], gallery)
    (shop / "d/notes.csv").write_text("any,thing")
    refuse_to_overwrite(shop / "d/notes.csv", [], gallery)
