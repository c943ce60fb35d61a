import io
from itertools import product

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from pdml.images.reading import read_image
from pdml.splitting.copies import components, near_copies, thumbnail
from tests.splitting.test_split import of, says, split


def saved_again(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return read_image(file)


COPIES = {
    "cropped": lambda image: image.crop((2, 2, image.width - 2, image.height - 2)),
    "cropped on one side": lambda image: image.crop((4, 0, image.width, image.height)),
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
    "stretched": lambda image: image.resize((224, 150), Image.Resampling.BILINEAR),
    "saved again": saved_again,
    "made grey": lambda image: image.convert("L").convert("RGB"),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
}


def pairs_among(images, labels):
    thumbnails, sizes = np.stack(list(map(thumbnail, images))), np.array([i.size for i in images])
    return near_copies(thumbnails, sizes, np.array(labels)).tolist()


@pytest.mark.parametrize("kind", COPIES)
def test_copies_are_found_and_nothing_else(birds, kind):
    images = list(map(read_image, birds["path"]))
    found = pairs_among(images + list(map(COPIES[kind], images)), [0] * 2 * len(images))
    assert found == [[row, row + len(images)] for row in range(len(images))]


def test_copies_are_found_across_labels_and_blocks():
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(256, size=(6, 6), dtype="u1")) for _ in range(1500)]
    images = [image.resize((96, 96)) for image in images]
    found = pairs_among(images + list(map(COPIES["cropped"], images[:100])), range(1600))
    assert found == [[row, row + 1500] for row in range(100)]


def test_many_copies_of_each_version_form_one_group(birds):
    image, images = read_image(birds["path"][0]), []
    for version, quality in product([image, COPIES["cropped"](image)], range(70, 100, 5)):
        version.save(file := io.BytesIO(), "JPEG", quality=quality)
        images.append(read_image(file))
    assert set(components(12, np.array(pairs_among(images, [0] * 12)))) == {0}


def test_a_fixed_cameras_frames_differ_even_at_the_edge(birds):
    frames = [read_image(birds["path"][0]).resize((640, 427)) for _ in range(3)]
    frames[1].paste("black", (0, 200, 55, 255))
    frames[2].paste("black", (585, 200, 640, 255))
    assert pairs_among(frames, [0] * 3) == []


def test_packets_of_one_brand_are_not_copies(birds):
    packets = [read_image(birds["path"][0]).resize((256, 256)) for _ in range(4)]
    for packet, flavour in zip(packets, ["mint", "lime", "salt", "plum"], strict=True):
        ImageDraw.Draw(packet).text((100, 190), flavour, "black", font_size=28)
    assert pairs_among(packets, [0] * 4) == []


def test_colour_variants_are_not_copies():
    shirts = [Image.new("RGB", (128, 128), "white") for _ in range(5)]
    for shirt, colour in zip(shirts, ["red", "blue", "green", "black", "pink"], strict=True):
        outline = [
            (40, 20),
            (88, 20),
            (118, 50),
            (90, 55),
            (90, 110),
            (38, 110),
            (38, 55),
            (10, 50),
        ]
        ImageDraw.Draw(shirt).polygon(outline, colour)
    assert pairs_among([*shirts, saved_again(shirts[0])], [0] * 6) == [[0, 5]]


def test_near_copies_cannot_raise_a_score_and_across_labels_are_only_reported(birds, tmp_path):
    listing = birds[["path", "label", "split"]].copy()
    train, test = (listing[listing["split"] == name] for name in ("train", "test"))
    originals = {"leak": train.iloc[0], "twin": test.iloc[0], "mislabelled": train.iloc[1]}
    for name, row in originals.items():
        COPIES["cropped"](read_image(row["path"])).save(tmp_path / f"{name}.jpg", quality=90)
        label = test["label"].iloc[0] if name == "mislabelled" else row["label"]
        listing.loc[len(listing)] = str(tmp_path / f"{name}.jpg"), label, "test"
    leak, twin, mislabelled = listing["path"][-3:]
    manifest, audit = split(listing)
    assert of(listing, "test") - of(manifest, "test") == {leak}
    assert manifest.loc[manifest["sequence"] != "", "path"].tolist() == [test["path"].iloc[0], twin]
    assert audit["duplicates"]["different_labels"] == [[train["path"].iloc[1], mislabelled]]
    assert says(audit, "1 test images were dropped")
