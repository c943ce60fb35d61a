from pathlib import Path

import pytest

from pdml.core.errors import PdmlError
from pdml.sources.custom import list_custom


@pytest.fixture
def listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = Path("photos")
    root.mkdir()

    def list_files(*names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        return list_custom(root, Path("cache"))

    return list_files


def test_labels_are_relative_folders_and_paths_stay_relative(listed):
    assert listed("007/1.jpg", "birds/wren/2.PNG").to_dict("list") == {
        "path": ["photos/007/1.jpg", "photos/birds/wren/2.PNG"],
        "label": ["007", "birds/wren"],
    }


def test_wrapping_folders_are_not_part_of_the_label(listed):
    listing = listed("set/set/a/1.jpg", "set/set/b/1.jpg", "__MACOSX/set/._1.jpg")
    assert listing["label"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["Test", "train", "val"], ["test", "train", "validation"]),
        (["train", "valid"], ["train", "test"]),
        (["seg_test", "training_set"], ["test", "train"]),
        (["dev", "train"], ["test", "train"]),
        (["test_dataset", "train_dataset"], ["test", "train"]),
        (["train2017", "val2017"], ["train", "test"]),
        (["test", "train/train"], ["test", "train"]),
        (["seg_test/seg_test", "seg_train/seg_train"], ["test", "train"]),
    ],
)
def test_split_folders(listed, folders, splits):
    listing = listed(*(f"wrapper/{folder}/a/1.jpg" for folder in folders))
    assert listing["split"].tolist() == splits
    assert set(listing["label"]) == {"a"}


def test_spacing_and_the_form_of_an_accent_do_not_part_a_class(listed):
    listing = listed("c0/1.jpg", "c0\u00a0/2.jpg", "e\u0301/1.jpg", "\u00e9/2.jpg")
    assert listing["label"].tolist() == ["c0", "c0", "é", "é"]


def test_families_may_share_a_catch_all_name(listed):
    listing = listed("birds/other/1.jpg", "birds/wren/1.jpg", "fish/cod/1.jpg", "fish/other/1.jpg")
    assert listing["label"].nunique() == 4


@pytest.mark.parametrize(
    "labels",
    [
        ["car", "train"],
        ["pregnancy_test", "toy_train"],
        ["apple", "pregnancy_test", "train"],
        ["pregnancy_test/blue", "toy_train/red"],
        ["shop/pregnancy_test", "shop/toy_train", "zoo/ape"],
    ],
)
def test_a_class_may_be_named_like_a_split(listed, labels):
    listing = listed(*(f"{label}/1.jpg" for label in labels))
    assert listing["label"].tolist() == labels
    assert "split" not in listing


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no images in photos. Put a folder"),
        (["1.jpg", "2.jpg"], "2 image.* in no class's folder"),
        (["a/1.jpg", "b/1.jpg", "cover.jpg"], "cover.jpg"),
        (["train/a/1.jpg", "test/1.jpg"], "no class's folder"),
        (["train/a/1.jpg", "test/a/1.jpg", "extra/a/1.jpg"], "extra lies beside"),
        (["train/a/1.jpg", "query/b/1.jpg", "gallery/b/1.jpg"], "CSV"),
        (["a/train/1.jpg", "a/test/1.jpg", "b/train/1.jpg"], "would be taken for classes"),
        (["x/a/1.jpg", "x/b/1.jpg", "y/a/1.jpg", "y/b/1.jpg"], "same class names, such as x/a and"),
        (["train/a/1.jpg", "train/b/1.jpg", "later/a/1.jpg"], "same class names"),
        (["train/a/1.jpg", "train/b/1.jpg", "holdout/A/1.jpg", "holdout/B/1.jpg"], "same class"),
        (["train/images/a/1.jpg", "test/a/1.jpg"], "same class names"),
    ],
)
def test_unclear_layouts_are_refused(listed, names, cause):
    with pytest.raises(PdmlError, match=cause):
        listed(*names)
