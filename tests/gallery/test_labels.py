"""Which label an image has, after its folders and tables have been indexed in any order."""

import shutil
from pathlib import Path

import pytest

from pdml import PdmlError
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
