from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pdml.core.errors import PdmlError
from pdml.sources.toybirds import PARTS, differing_regions, draw_toybirds
from pdml.sources.toybirds.scene import draw_scene
from pdml.sources.toybirds.species import VARIANTS, choose_species

BIRD = dict(zip(PARTS, ("cone", "spiky", "barred", "ruby", "fork"), strict=True))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return draw_toybirds(tmp_path_factory.mktemp("toybirds"), species=12, images=10, seed=0)


def contents(table):
    return [Path(file).read_bytes() for file in (*table["path"], *table["mask"])]


def test_the_seed_decides_every_byte(tmp_path):
    first, again, other = (
        contents(draw_toybirds(tmp_path / name, 2, 3, seed))
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    assert first == again
    assert not set(first) & set(other)


def test_asking_for_more_keeps_the_earlier_images(table, tmp_path):
    assert contents(draw_toybirds(tmp_path, 1, 2, seed=0)) == contents(table.head(2))


def test_the_table_lists_the_files_under_the_folder_as_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = draw_toybirds(Path("birds"), 3, 2, seed=0)
    assert list(table.columns) == ["path", "label", "mask", "hidden", "parts"]
    assert table.groupby("label").size().tolist() == [2, 2, 2]
    for row in table.itertuples():
        assert row.path.startswith(f"birds/images/{row.label}/")
        assert row.mask.startswith(f"birds/masks/{row.label}/")
        assert all(v in VARIANTS[p] for p, v in zip(PARTS, row.parts.split(), strict=True))
        with Image.open(row.path) as image, Image.open(row.mask) as mask:
            assert (image.format, image.mode, image.size) == ("JPEG", "RGB", (128, 128))
            assert (mask.format, mask.mode, mask.size) == ("PNG", "L", (128, 128))


def test_species_are_distinct_and_many_are_close():
    assert len(set(choose_species(1024, seed=0))) == 1024
    gaps = np.array([np.not_equal(*pair).sum() for pair in combinations(choose_species(60, 0), 2)])
    assert gaps.min() == 1
    assert np.mean(gaps <= 3) > 0.3


@pytest.mark.parametrize(("species", "images"), [(1025, 1), (0, 1), (1, 0)])
def test_impossible_counts_are_refused(tmp_path, species, images):
    with pytest.raises(PdmlError, match="toybirds"):
        draw_toybirds(tmp_path, species, images, seed=0)


@pytest.mark.parametrize("part", PARTS)
def test_every_variant_changes_the_pixels_of_its_own_part_only(part):
    for seed in range(4):
        scenes = [
            draw_scene(tuple((BIRD | {part: variant}).values()), np.random.default_rng(seed))
            for variant in VARIANTS[part]
        ]
        if any(scene.hidden for scene in scenes):
            continue
        for a, b in combinations(scenes, 2):
            changed = np.abs(np.asarray(a.picture, int) - np.asarray(b.picture)).max(-1) > 60
            marked = (np.stack([a.mask, b.mask]) == PARTS.index(part) + 1).any(0)
            assert changed.sum() > 80
            assert marked[changed].mean() > 0.85
        return
    pytest.fail("Every scene was hidden.")


def test_about_a_third_are_hidden_and_their_masks_show_less(table):
    masks = np.stack([np.asarray(Image.open(mask)) for mask in table["mask"]])
    hidden = table["hidden"].to_numpy()
    assert 0.2 < np.mean(hidden > 0) < 0.45
    assert hidden.min() == 0
    assert 0.5 < hidden.max() < 0.7
    assert all(set(np.unique(mask)) == set(range(7)) for mask in masks[hidden == 0])
    whole = np.count_nonzero(masks, axis=(1, 2)) / (1 - hidden)
    assert whole[hidden > 0].mean() == pytest.approx(whole[hidden == 0].mean(), rel=0.1)


def test_differing_regions_are_the_parts_that_differ():
    mask = np.arange(7)[None]
    parts, other = " ".join(BIRD.values()), "hook spiky barred ruby fan"
    differing, bird = differing_regions(mask, parts, other)
    assert differing.tolist() == [[False, True, False, False, False, True, False]]
    assert bird.tolist() == [[False] + [True] * 6]
    assert not differing_regions(mask, parts, parts)[0].any()
