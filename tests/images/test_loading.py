import multiprocessing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from pdml import PdmlError
from pdml.core.runtime import Runtime
from pdml.images.loading import Pixels, as_floats, load_batches
from pdml.images.shrink import with_small_copies
from pdml.images.transforms import Augmentation, Preprocessing


def preprocessing(crop=None):
    return Preprocessing(32, crop, "bilinear", (0, 0, 0), (1, 1, 1))


def test_augmentation_follows_the_seed_and_not_the_workers(birds):
    pixels = replace(Pixels.of(birds, preprocessing()), augmentation=Augmentation(0.3, True))
    rows = [np.arange(4)]

    def load(workers, seed):
        return next(load_batches(pixels, rows, torch.device("cpu"), workers, [rows[0] + seed]))

    assert torch.equal(load(0, 1), load(1, 1))
    assert not torch.equal(load(0, 1), load(0, 9))


@pytest.mark.parametrize("test_crop", [None, 0.875])
def test_random_crops_vary_in_place_area_and_side(test_crop):
    """Red rises from left to right and green from top to bottom, so a crop shows its own box."""
    across, down = np.meshgrid(np.linspace(0, 255, 120), np.linspace(0, 255, 100))
    image = Image.fromarray(np.dstack([across, down, down]).round().astype(np.uint8))
    augment, rng = Augmentation(0.3, True), np.random.default_rng(0)
    crops = as_floats(np.stack([augment(image, preprocessing(test_crop), rng) for _ in range(300)]))
    width = (crops[:, 0, 0, -1] - crops[:, 0, 0, 0]) * 32 / 31
    height = (crops[:, 1, -1, 0] - crops[:, 1, 0, 0]) * 32 / 31
    area, shape = width.abs() * height, width.abs() / height * (1.2 if test_crop else 1)
    assert 0.28 < area.min() < 0.33 and 0.9 < area.max() < 1.02
    assert 0.73 < shape.min() < 0.8 and 1.25 < shape.max() < 1.37
    assert 0.4 < (width < 0).float().mean() < 0.6
    assert crops[:, 1, 0, 0].min() < 0.03 and crops[:, 1, 0, 0].max() > 0.35


def test_one_unloaded_picture_may_stand_many_times_in_a_batch(birds):
    path, rows = birds["path"][0], [np.arange(16)]
    pixels = Pixels([Image.open(path)] * 16, [None] * 16, preprocessing())
    [batch] = load_batches(pixels, rows, torch.device("cpu"))
    assert (batch == as_floats(Pixels.of(birds[:1], preprocessing()).read())).all()


def test_without_a_crop_the_whole_image_is_seen():
    image = Image.new("RGB", (300, 100))
    image.paste("red", (0, 0, 30, 100))
    assert preprocessing()(image)[16, 0, 0] == 255
    assert preprocessing(0.875)(image).max() == 0


def test_large_photographs_are_cut_and_shrunk_once(tmp_path):
    image = Image.new("RGB", (4000, 3000), "blue")
    image.paste("red", (0, 0, 2000, 3000))
    image.save(tmp_path / "large.jpg")
    manifest = pd.DataFrame(
        {"path": [str(tmp_path / "large.jpg"), "small.jpg"], "sha256": ["a", "b"]}
        | {"width": [4000, 100], "height": [3000, 100]}
        | {
            key: pd.array([edge, 5], "Int64")
            for key, edge in [("x_1", 0), ("y_1", 0), ("x_2", 1900), ("y_2", 3000)]
        }
    )
    small = with_small_copies(manifest, 100, tmp_path / "cache", Runtime())
    (tmp_path / "large.jpg").unlink()
    pd.testing.assert_frame_equal(
        with_small_copies(manifest, 100, tmp_path / "cache", Runtime()), small
    )
    assert small.iloc[1].equals(manifest.iloc[1])
    assert Image.open(small["path"][0]).width == 100
    assert Pixels.of(small[:1], preprocessing()).read()[..., 0].min() > 245


def test_loader_processes_outlive_an_epoch_and_use_no_shared_memory(birds, monkeypatch):
    def refuse(*_):
        raise RuntimeError("no shared memory")

    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", refuse)
    monkeypatch.setattr(torch.UntypedStorage, "_share_filename_cpu_", refuse)
    pixels, rows, processes = Pixels.of(birds, preprocessing()), np.arange(8), []
    for each in (pixels, pixels.take(rows + 9)):
        batches = list(load_batches(each, np.split(rows, 2), torch.device("cpu"), workers=2))
        assert torch.equal(torch.cat(batches), as_floats(each.take(rows).read()))
        processes.append({child.pid for child in multiprocessing.active_children()})
    assert processes[0] == processes[1] != set()


def test_a_sliver_is_refused_a_centre_crop(tmp_path):
    Image.new("L", (60_000, 2)).save(tmp_path / "thin.png")
    assert Pixels([tmp_path / "thin.png"], [None], preprocessing()).read().shape == (1, 32, 32, 3)
    with pytest.raises(PdmlError, match=r"thin\.png: 60000×2 is too thin"):
        Pixels([tmp_path / "thin.png"], [None], preprocessing(0.875)).read()
