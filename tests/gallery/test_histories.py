"""Random histories of a photo collection, against a simple model of what its user expects."""

import random
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pdml
from pdml.gallery.decisions import Choice, decide, rename_label
from pdml.gallery.items import Item, identified
from pdml.gallery.loading import Follower
from pdml.gallery.sql import Database
from pdml.network.storage import save_network
from tests.support import random_network


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for levels in (1, 2):
        save_network(random_network(levels, size=32), folder / str(levels))
    return [pdml.load(path, "cpu") for path in sorted(folder.iterdir())]


@dataclass(eq=False)
class Photo:
    path: Path
    decided: str | None = None
    is_out: bool = False


class Killed(BaseException):
    pass


class NoSuchPhotoError(Exception):
    """The step cannot be taken now."""


class History:
    """Each step changes the disk or the gallery, and `photos` as the user would expect.

    `drive/` holds class folders like the others, and can be unmounted.
    """

    def __init__(self, folder, models, seed):
        self.rng, self.numbers, self.models, self.model = random.Random(seed), count(), models, 0
        self.root, self.gallery, self.away = folder / "photos", folder / "gallery", folder / "away"
        self.photos, self.renames, self.touched, self.offline = [], [], set(), set()
        for name in ["a", "a", "b", "b", "drive/c", "drive/d"]:
            self.add(self.root / name)
        self.root.joinpath("keep").mkdir()
        self.anchor = Photo(self.draw(self.root / "keep/0.png"))
        pdml.index(self.root, self.gallery, models[0])
        self.follower = Follower(self.gallery, "cpu")
        self.check()

    def draw(self, path):
        pixels = np.random.default_rng(next(self.numbers)).integers(256, size=(8, 8, 3))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
        return path

    def label(self, photo):
        label = photo.path.parent.relative_to(self.root).as_posix()
        for old, new in self.renames:
            label = new if label == old else label
        return photo.decided or label

    def pick(self, *, is_out=None):
        """A photograph that is online, and that the gallery has seen as it is now."""
        photos = [each for each in self.photos if each not in self.touched | self.offline]
        photos = [each for each in photos if is_out in (None, each.is_out)]
        if not photos:
            raise NoSuchPhotoError
        return self.rng.choice(photos)

    def place(self):
        folders = ["a", "b", "e", *([] if self.away.exists() else ["drive/c"])]
        return self.root / self.rng.choice(folders)

    # On disk

    def add(self, folder=None):
        photo = Photo(self.draw((folder or self.place()) / f"{next(self.numbers)}.png"))
        self.photos.append(photo)
        self.touched.add(photo)

    def edit(self):
        self.touched.add(photo := self.pick())
        self.draw(photo.path)

    def delete(self):
        self.photos.remove(photo := self.pick())
        photo.path.unlink()

    def move(self):
        self.touched.add(photo := self.pick())
        (folder := self.place()).mkdir(parents=True, exist_ok=True)
        photo.path = photo.path.rename(folder / f"{next(self.numbers)}.png")

    def swap_names(self):
        one, other = self.pick(is_out=False), self.pick(is_out=False)
        if one is not other:
            parked = one.path.rename(self.root / "parked")
            other.path.rename(one.path)
            parked.rename(other.path)
            one.path, other.path = other.path, one.path
            self.touched |= {one, other}

    def rename_folder(self):
        old = self.pick().path.parent
        inside = [each for each in self.photos if each.path.parent == old]
        if not self.touched.intersection(inside):
            new = old.rename(old.with_name(f"n{next(self.numbers)}"))
            for photo in inside:
                photo.path = new / photo.path.name
            self.touched.update(inside)

    def unmount_or_mount(self):
        drive = self.root / "drive"
        if self.away.exists():
            drive.rmdir()
            self.away.rename(drive)
            self.offline = set()
        else:
            self.scan()
            drive.rename(self.away)
            drive.mkdir()
            self.offline = {each for each in self.photos if each.path.is_relative_to(drive)}

    # In the gallery

    def remove(self):
        (photo := self.pick(is_out=False)).is_out = True
        assert pdml.remove(photo.path, self.gallery) == 1

    def index_by_name(self):
        (photo := self.pick(is_out=True)).is_out = False
        pdml.index(photo.path, self.gallery, self.models[self.model])

    def relabel_or_reject(self):
        photo, label = self.pick(is_out=False), self.rng.choice(["keep", "x", "y", None])
        [item] = identified([Item(str(photo.path))])
        decide(self.gallery, [Choice(item, label)], self.models[self.model].identity, overrule=True)
        photo.decided, photo.is_out = label or photo.decided, label is None

    def rename_a_label(self):
        old, new = self.label(self.pick(is_out=False)), f"r{next(self.numbers)}"
        new = self.rng.choice([new, "keep"])
        if old != "keep":
            rename_label(self.gallery, old, new)
            self.renames.append((old, new))
            for photo in self.photos:
                photo.decided = new if photo.decided == old else photo.decided

    def scan(self):
        if self.rng.random() < 0.5:
            pdml.index(self.root, self.gallery, self.models[self.model])
        else:
            pdml.reindex(self.gallery, self.models[self.model])
        self.check()

    def change_model(self):
        if any(not each.is_out for each in self.offline):
            with pytest.raises(pdml.PdmlError, match="offline"):
                pdml.reindex(self.gallery, self.models[1 - self.model])
        elif not self.away.exists():
            self.model = 1 - self.model
            pdml.reindex(self.gallery, self.models[self.model])
            self.check()

    def kill(self):
        """Stop a run at a random statement. It must have done all of its work, or none."""
        before, raw = self.follower.current(), Database.raw
        steps, end = count(), self.rng.randrange(60 * len(self.photos) + 1)

        def dying(*given):
            if next(steps) >= end:
                raise Killed
            return raw(*given)

        model = self.model if self.away.exists() else self.rng.randrange(2)
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(Database, "raw", dying)
            pdml.reindex(self.gallery, self.models[model])
        after = self.follower.current()
        if after.model.identity != before.model.identity or not after.table.equals(before.table):
            self.model = model
            self.check()

    def check(self):
        self.touched = set()
        held = [each for each in [self.anchor, *self.photos] if not each.is_out]
        gallery = self.follower.current()
        found = sorted(zip(gallery.paths, gallery.table["label"], strict=True))
        assert found == sorted((str(each.path), self.label(each)) for each in held)
        assert gallery.model.identity == self.models[self.model].identity
        online = gallery[[Path(path).exists() for path in gallery.paths]]
        expected = self.models[self.model].embed(online.paths)
        torch.testing.assert_close(online.embeddings.levels, expected.levels, atol=1e-4, rtol=0)


STEPS = ["add", "edit", "delete", "move", "swap_names", "rename_folder", "unmount_or_mount"]
STEPS += ["remove", "index_by_name", "relabel_or_reject", "relabel_or_reject", "rename_a_label"]
STEPS += ["add", "scan", "scan", "scan", "change_model", "kill"]


@pytest.mark.parametrize("seed", range(5))
def test_a_gallery_holds_what_its_user_expects(seed, models, tmp_path):
    history = History(tmp_path, models, seed)
    for step in history.rng.choices(STEPS, k=50):
        print(step)
        with suppress(NoSuchPhotoError):
            getattr(history, step)()
    history.scan()
    followed, loaded = history.follower.current(), pdml.load_gallery(history.gallery, "cpu")
    assert followed.table.sort_values("id", ignore_index=True).equals(loaded.table)
