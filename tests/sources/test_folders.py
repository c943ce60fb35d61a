from pathlib import Path

import pytest

from pdml.core.errors import PdmlError
from pdml.sources.folders import list_folder


@pytest.fixture
def listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = Path("photos")
    root.mkdir()

    def list_files(*names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        return list_folder(root)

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
    ],
)
def test_split_folders(listed, folders, splits):
    listing = listed(*(f"wrapper/{folder}/a/1.jpg" for folder in folders))
    assert listing["split"].tolist() == splits
    assert set(listing["label"]) == {"a"}


def test_a_class_may_be_called_train(listed):
    listing = listed("car/1.jpg", "train/1.jpg")
    assert listing["label"].tolist() == ["car", "train"]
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
    ],
)
def test_unclear_layouts_are_refused(listed, names, cause):
    with pytest.raises(PdmlError, match=cause):
        listed(*names)
