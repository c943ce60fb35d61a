import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from pdml.core.errors import PdmlError
from pdml.images.manifest import MANIFEST_COLUMNS, read_table, write_table
from pdml.splitting.split import make_manifest


@pytest.fixture
def photos(tmp_path):
    """Make a listing of distinct images. Row `c * images + i` is image i of class c."""

    def make(classes, images, splits=None):
        rows = []
        for label in range(classes):
            for number in range(images):
                path = tmp_path / f"{label}-{number}.ppm"
                Image.new("RGB", (6, 4), (label, number, 0)).save(path)
                rows.append((path.as_posix(), f"{label:03}"))
        listing = pd.DataFrame(rows, columns=["path", "label"])
        if splits:
            listing["split"] = [split for split in splits for _ in range(images)]
        return listing

    return make


def split(listing, seed=0, **options):
    shares = {"test_share": 0.2, "validation_share": 0.125}
    return make_manifest(listing, seed=seed, **shares | options)


def of(manifest, name, column="path"):
    return set(manifest.loc[manifest["split"] == name, column])


def counts(audit, what):
    return [numbers[what] for numbers in audit["splits"].values()]


def says(audit, words):
    return any(words in note for note in audit["notes"])


def copy(listing, source, target):
    shutil.copy(listing["path"][source], listing["path"][target])


@pytest.mark.parametrize(
    ("classes", "images", "held_out", "expected_classes", "expected_images"),
    [
        (3, 20, ("images", "images"), [3, 3, 3], [42, 6, 12]),
        (10, 10, ("images", "images"), [10, 10, 10], [60, 20, 20]),
        (15, 6, ("classes", "images"), [10, 10, 5], [40, 20, 30]),
        (40, 3, ("classes", "classes"), [27, 5, 8], [81, 15, 24]),
        (100, 2, ("classes", "classes"), [70, 10, 20], [140, 20, 40]),
        (3, 3, ("images", "nothing"), [3, 3], [3, 6]),
    ],
)
def test_drawn_splits(photos, classes, images, held_out, expected_classes, expected_images):
    _, audit = split(photos(classes, images))
    assert (audit["held_out"], audit["validation"]) == held_out
    assert counts(audit, "classes") == expected_classes
    assert counts(audit, "images") == expected_images
    assert says(audit, "too few classes") == (held_out[0] == "images")


def test_the_manifest_and_audit_can_be_stored(photos, tmp_path):
    manifest, audit = split(photos(3, 8).assign(hidden=0.25, mask="m.png"))
    write_table(manifest, tmp_path / "manifest.csv")
    pd.testing.assert_frame_equal(read_table(tmp_path / "manifest.csv"), manifest)
    assert list(manifest) == [*MANIFEST_COLUMNS, "hidden", "mask"]
    assert manifest.loc[0, "width":"hidden"].tolist() == [6, 4, True, True, "", 0.25]
    assert json.loads(json.dumps(audit, allow_nan=False)) == audit


@pytest.mark.parametrize(("classes", "images"), [(4, 10), (30, 2)])
def test_a_draw_follows_the_seed_and_not_row_order_or_test_content(photos, classes, images):
    listing = photos(classes, images)
    first, _ = split(listing)
    for number, path in enumerate(sorted(of(first, "test"))):
        Image.new("RGB", (6, 4), (number, 0, 9)).save(path)
    again, _ = split(listing[::-1])
    assert again["split"].tolist()[::-1] == first["split"].tolist()
    assert of(split(listing, seed=1)[0], "test") != of(first, "test")


def test_one_image_classes_are_trained_on_and_not_held_out(photos):
    listing = photos(30, 2).drop(index=range(0, 20, 2))
    _, audit = split(listing)
    assert counts(audit, "one_image_classes") == [10, 0, 0]


def test_no_validation_when_its_share_is_zero(photos):
    manifest, audit = split(photos(20, 2), validation_share=0)
    assert (audit["validation"], of(manifest, "validation")) == ("nothing", set())


def test_an_own_three_way_split_is_honoured(photos):
    listing = photos(6, 2, ["train", "validation", "test"] * 2)
    listing["is_query"] = [True, False] * 6
    manifest, audit = split(listing)
    assert manifest["split"].equals(listing["split"])
    assert manifest.index[~manifest["is_query"]].tolist() == [5, 11]
    assert says(audit, "test set has only 2 classes")


def test_an_own_split_that_shares_classes_keeps_them_all_in_training(photos):
    listing = photos(20, 6).assign(split=(["train"] * 4 + ["test"] * 2) * 20)
    manifest, audit = split(listing)
    assert of(manifest, "test") == of(listing, "test")
    assert (audit["held_out"], counts(audit, "classes")) == ("images", [20, 20, 20])
    assert says(audit, "20 of the 20 test classes are also trained on")


def test_held_out_images_keep_sequences_and_copies_together(photos):
    listing = photos(3, 16).assign(sequence=[f"s{row // 2}" for row in range(48)])
    copy(listing, 1, 2)
    for seed in range(5):
        manifest, audit = split(listing, seed)
        assert len(manifest) == 48
        assert manifest.groupby(listing["sequence"])["split"].nunique().max() == 1
        assert audit["duplicates"]["across_splits"] == []


def test_train_on_all(photos):
    listing = photos(20, 6)
    manifest, audit = split(listing, train_on_all=True)
    assert of(manifest, "test") == of(split(listing)[0], "test")
    assert of(manifest, "train") == set(listing["path"]) - of(manifest, "validation")
    assert of(manifest, "train", "label") == set(listing["label"])
    assert (audit["held_out"], audit["validation"]) == ("nothing", "images")
    assert audit["duplicates"]["across_splits"] == []
    assert says(audit, "not held out")


def test_validation_is_given_up_when_only_one_class_can_spare_images(photos):
    manifest, audit = split(photos(3, 8).drop([8, 9, 10, 16, 17, 18]))
    assert set(manifest["split"]) == {"train", "test"}
    assert says(audit, "too few images to spare")


def test_validation_does_not_eat_many_small_classes(photos):
    _, audit = split(photos(100, 4, ["train"] * 95 + ["test"] * 5), train_on_all=True)
    assert audit["splits"]["validation"]["images"] == 94  # Twice its share, not half of all.


@pytest.fixture
def with_copies(photos):
    """Rows 0-7 are train, 8-15 validation and 16-23 test."""
    listing = photos(6, 4, ["train", "train", "validation", "validation", "test", "test"])
    for source, target in [(0, 16), (1, 8), (17, 12), (20, 21)]:
        copy(listing, source, target)
    return listing


def test_copies_cannot_raise_a_score(with_copies):
    manifest, audit = split(with_copies)
    paths = with_copies["path"]
    assert set(paths) - set(manifest["path"]) == set(paths[[16, 8, 12]])
    twins = manifest[manifest["sequence"] != ""]
    assert (twins["path"].tolist(), twins["sequence"].nunique()) == (list(paths[[20, 21]]), 1)
    across = [list(paths[rows]) for rows in ([0, 16], [1, 8], [12, 17])]
    assert audit["duplicates"] == {
        "within_split": [list(paths[[20, 21]])],
        "across_splits": across,
        "different_labels": across,
    }
    assert says(audit, "1 test images were dropped")


def test_a_catalogue_may_be_trained_on_but_a_query_may_not(photos):
    listing = photos(4, 4, ["train"] * 2 + ["test"] * 2).assign(is_query=True)
    again = listing.iloc[[0, 1]].assign(split="test", is_query=[False, True])
    manifest, _ = split(pd.concat([listing, again]), validation_share=0)
    assert of(manifest, "test") == of(listing, "test") | {listing["path"][0]}


def taken_at(listing, times):
    for row, time in times.items():
        exif, path = Image.Exif(), Path(listing["path"][row]).with_suffix(".png")
        exif.get_ifd(0x8769)[0x9003] = time if " " in time else f"2024:05:01 {time}"
        Image.open(listing["path"][row]).save(path, exif=exif.tobytes())
        listing.loc[row, "path"] = str(path)
    return listing


def test_photographs_of_one_class_taken_moments_apart_share_a_sequence(photos):
    times = {8: "10:00:58", 9: "10:01:02", 10: "10:01:05", 11: "10:02:00", 12: "10:02:01"}
    times |= dict.fromkeys([13, 14], "0000:00:00 00:00:00")
    listing = taken_at(photos(4, 4, ["train"] * 2 + ["test"] * 2), times)
    manifest, audit = split(listing, burst_seconds=5)
    assert manifest["sequence"].tolist() == [""] * 8 + ["burst-1"] * 3 + [""] * 5
    assert says(audit, "3 photographs were taken within 5 seconds")
    assert set(split(listing, burst_seconds=0)[0]["sequence"]) == {""}


def test_one_time_on_every_photograph_is_no_burst(photos):
    listing = taken_at(photos(3, 4), dict.fromkeys(range(12), "12:00:00"))
    assert set(split(listing, burst_seconds=5)[0]["sequence"]) == {""}


def test_classes_that_are_each_one_burst_still_get_a_score_and_a_note(photos):
    listing = taken_at(photos(3, 4), {row: f"12:0{row // 4}:0{row % 4}" for row in range(12)})
    manifest, audit = split(listing, burst_seconds=5)
    assert set(manifest["sequence"]) == {""}
    assert says(audit, "photographed in one go")


def test_benchmarks_only_report_copies(with_copies):
    manifest, audit = split(with_copies, keep_duplicates=True)
    assert (len(manifest), set(manifest["sequence"])) == (24, {""})
    assert says(audit, "3 across splits")


def test_a_copy_joins_the_sequence_of_its_twin(with_copies):
    with_copies["sequence"] = [""] * 21 + ["video", "video", ""]
    manifest, _ = split(with_copies)
    assert manifest["sequence"].tolist()[-4:] == ["copies-1"] * 3 + [""]


def test_two_boxes_of_one_file_are_not_copies(photos):
    listing = photos(4, 2, ["train", "train", "test", "test"]).assign(x_1=0, x_2=3, y_1=0, y_2=4)
    listing.loc[4, ["path", "x_2"]] = listing["path"][0], 6
    manifest, audit = split(listing)
    assert (len(manifest), audit["duplicates"]["across_splits"]) == (8, [])


def test_all_bad_images_are_listed_or_skipped(photos):
    listing = photos(3, 6).assign(x_1=0, x_2=6, y_1=0, y_2=4)
    Path(listing["path"][0]).unlink()
    Path(listing["path"][6]).write_text("not an image")
    listing.loc[12, "x_2"] = 60
    with pytest.raises(PdmlError, match=r"(?s)3 of 18.*skip_unreadable.*0-0.*1-0.*2-0.*box"):
        split(listing)
    manifest, audit = split(listing, skip_unreadable=True)
    assert (len(manifest), len(audit["skipped"])) == (15, 3)


def test_labels_that_look_alike_are_pointed_out(photos):
    _, audit = split(photos(3, 4).replace({"label": {"000": "Robin", "001": "robin"}}))
    assert says(audit, "'Robin', 'robin'")


@pytest.mark.parametrize(
    ("classes", "images", "splits", "cause"),
    [
        (1, 9, None, "two or more classes"),
        (3, 2, None, "No images are left for the test set"),
        (2, 2, ["train", "train"], "no test images"),
        (4, 1, ["train", "train", "test", "test"], "No test query has a possible match"),
        (3, 2, ["train", "train", "test"], "test set has one class"),
    ],
)
def test_data_that_cannot_give_a_score_is_refused(photos, classes, images, splits, cause):
    with pytest.raises(PdmlError, match=cause):
        split(photos(classes, images, splits))
