"""Reviewing an inbox: its photographs get answers, a person decides, and the gallery learns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

from pdml.core.errors import PdmlError
from pdml.gallery.database import reading, writing
from pdml.gallery.decisions import Choice, decide, rename_label, undo
from pdml.gallery.folder import has_gallery
from pdml.gallery.gallery import Gallery
from pdml.gallery.index import create
from pdml.gallery.items import Item, identified
from pdml.gallery.loading import Follower
from pdml.gallery.review_reading import Encounter, Reader, list_inbox
from pdml.images.reading import Box
from pdml.model.answers import Answer
from pdml.model.model import load

_MATCHES = 30  # among which a label's further images are found


class Review:
    """An inbox, which is a folder or a CSV, beside a gallery. Threads may share one.

    The inbox is embedded in the background until the `with` block ends, and its files are only
    read. With a `model`, a gallery that does not exist yet is created.
    """

    def __init__(
        self,
        inbox: str | Path,
        gallery: str | Path,
        model: str | Path | None = None,
        device: str = "auto",
    ) -> None:
        groups, self.folder = list_inbox(Path(inbox)), Path(gallery)
        if model:
            create(self.folder, load(model, device))
        elif not has_gallery(self.folder):
            raise PdmlError(f"there is no gallery in {self.folder}: to start one, give --model")
        with writing(self.folder):  # a gallery that cannot be written to is reported at once
            pass
        self.follower = Follower(self.folder, device, allow_empty=True)
        self._labelled = lru_cache(1)(_labelled_part)
        self.gallery()  # so that one that cannot be loaded is reported at once
        self._whole = {item.path for group in groups for item in group if item.box is None}
        self._box_content = cache(lambda path, box: identified([Item(path, box)])[0].content)
        self.reader = Reader(groups, self.follower)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()

    def pending(self, wait: bool = True) -> Iterator[Encounter]:
        """The encounters that are neither decided nor skipped, with only their undecided images.

        Without `wait` it ends at the first encounter that has not been read yet.
        """
        hidden, recovered = self.reader.inbox.skipped(), None
        for encounter in self.reader.read(wait):
            if recovered != self.reader.recovered:  # at first, and when decisions have new paths
                recovered = self.reader.recovered
                hidden |= self._done()
            if items := _without(encounter.items, hidden):
                hidden.update(item.content for item in items)  # and so any copies of them
                yield replace(encounter, items=items)

    def find(self, key: str, box: Box | None = None) -> Encounter:
        """An encounter by its key, or a box in it. It need not be pending."""
        if (found := self.reader.encounters.get(key)) is None:
            raise PdmlError("this photograph is no longer in the inbox: reload the page")
        if box is None:
            return found
        if not found.takes_box:
            raise PdmlError("a box can be drawn only on a single, whole photograph")
        return Encounter(key, tuple(self.reader.inbox.identify([found.items[0]._replace(box=box)])))

    def progress(self) -> dict[str, Any]:
        """How many encounters are in the inbox, and how many are read, done and skipped."""
        read, batches = list(self.reader.read(wait=False)), self._batches()
        done, skipped = self._done(), self.reader.inbox.skipped()
        left = [_without(each.items, done) for each in read if each.items]
        own = [batches[k] for k in batches if k in self.reader.photographs or k in self._whole]
        return {
            "total": len(self.reader.groups),
            "read": len(read),
            "done": left.count(()),
            "skipped": sum(bool(items) and not _without(items, skipped) for items in left),
            "unreadable": self.reader.unreadable,
            "last_batch": max(own, default=None),
        }

    def gallery(self) -> Gallery:
        """The gallery's labelled images as they are now. Only those can be candidates."""
        return self._labelled(self.follower.current())[0]

    def answers(
        self, encounters: Sequence[Encounter], gallery: Gallery | None = None
    ) -> list[Answer]:
        """An answer for each encounter, from `self.gallery()` or an earlier result of it."""
        gallery = self.gallery() if gallery is None else gallery
        items = [item for each in encounters for item in each.items]
        embeddings = self.reader.inbox.embeddings(items) if items else None
        if embeddings is None or not len(gallery):
            return [Answer(each.items[0].path, unknown=1.0) for each in encounters]
        sequences = [str(number) for number, each in enumerate(encounters) for _ in each.items]
        paths = [item.path for item in items]
        return gallery.query(embeddings, _MATCHES, sequences=sequences, files=paths)

    def decide(self, labels: Mapping[Encounter, str | None], overrule: bool = False) -> int:
        """Give each encounter a label, or None to reject it. Return the batch's number, for `undo`.

        If one was decided meanwhile, this raises `AlreadyDecided`, unless it may `overrule` that.
        """
        gallery, done, choices = self.gallery(), self._done(), []
        parts = [replace(each, items=_without(each.items, done) or each.items) for each in labels]
        answers = self.answers(parts, gallery)
        for part, label, answer in zip(parts, labels.values(), answers, strict=True):
            record = gallery.record(answer) if answer.matches else None
            choices += [Choice(item, label, record) for item in part.items]
        return decide(self.folder, choices, gallery.model.identity, overrule=overrule)

    def skip(self, encounter: Encounter, skipped: bool = True) -> None:
        self.reader.inbox.skip(list(encounter.items), skipped)

    def restore_skipped(self) -> None:
        inbox, photographs = self.reader.inbox, self.reader.photographs
        inbox.skip([photographs[each] for each in inbox.skipped() if each in photographs], False)

    def rename(self, old: str, new: str) -> int:
        """Rename a label, or merge it into `new`. Return the batch's number, for `undo`."""
        return rename_label(self.folder, old, new)

    def undo(self, batch: int) -> None:
        undo(self.folder, batch)

    def _batches(self) -> dict[str, int]:
        """The latest batch that decided each content, or each photograph's path through a box."""
        sql = "SELECT content, batch FROM decisions JOIN items ON item = items.id ORDER BY batch"
        with reading(self.folder) as store:
            batches = dict(store.run(sql))
            boxes = store.items("box != ? AND id IN (SELECT item FROM decisions)", "null")
        for item in boxes:
            # Cameras reuse names, so check that the file is still the one that was decided.
            if item.path in self._whole and self._box_content(item.path, item.box) == item.content:
                batches[item.path] = max(batches[item.content], batches.get(item.path, 0))
        return batches

    def _done(self) -> set[str]:
        """The contents that have a label or a decision, and the paths of those done by a box."""
        return self._labelled(self.follower.current())[1].union(self._batches())


def _labelled_part(gallery: Gallery) -> tuple[Gallery, set[str]]:
    """The images that have a label, and their contents."""
    has_label = gallery.table["label"].to_numpy() != ""
    part = gallery if has_label.all() else gallery[has_label]
    return part, {f"{content:016x}" for content in part.table["content"].tolist()}


def _without(items: tuple[Item, ...], hidden: set[str]) -> tuple[Item, ...]:
    return tuple(i for i in items if i.content not in hidden and (i.box or i.path not in hidden))
