"""Recording, listing and undoing what the user decided. Each change is one short transaction."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pdml.core.errors import PdmlError
from pdml.gallery.database import reading, writing
from pdml.gallery.embedding import require_model, store_embeddings, thumbnails_of
from pdml.gallery.items import Item
from pdml.gallery.listing import by_known_names
from pdml.gallery.sql import as_box, as_text
from pdml.gallery.store import LABEL, REJECT, RENAME, Labels, Store
from pdml.images.reading import Box
from pdml.network.embeddings import Embeddings
from pdml.sources.folders import tidy


class Choice(NamedTuple):
    """What to decide about an image whose `content` is known."""

    item: Item
    label: str | None
    """None rejects the image."""
    answer: bytes | None = None
    """The gallery's answer for the image just before the decision, for `calibrate`."""
    replaces: int | None = None
    """The id of the latest decision about this image that the user has seen."""


class Decision(NamedTuple):
    id: int
    batch: int
    time: float
    kind: str
    """`label`, `reject`, `rename`, or `remove` for `pdml remove`."""
    label: str | None
    """Under today's name."""
    old_label: str | None
    """What a rename changed. A rename has no path, box or content."""
    path: str | None
    box: Box | None
    content: str | None
    sequence: str
    answer: bytes | None
    """None if the gallery has moved to another model since."""


class AlreadyDecided(PdmlError):
    """Someone else has decided about the same images meanwhile."""

    def __init__(self, decisions: list[Decision]) -> None:
        super().__init__(f"{decisions[0].path} has been decided meanwhile, perhaps in another tab")
        self.decisions = decisions


def decide(
    folder: Path, choices: Sequence[Choice], model: str, embeddings: Embeddings | None = None
) -> int:
    """Label or reject images, all or none, and return the number of the batch.

    Args:
        model: the identity of the model that gave the answers and embeddings.
        embeddings: one for each choice. Not needed if the gallery or its inbox has them.
    """
    items = [choice.item for choice in choices]
    thumbnails = None if embeddings is None else thumbnails_of(items)
    with writing(folder) as store:
        require_model(store, model)
        if embeddings is not None:
            store_embeddings(store.vectors, items, embeddings, thumbnails)
        known = by_known_names(items, store)
        choices = [each._replace(item=item) for each, item in zip(choices, known, strict=True)]
        newer = [each for choice in choices for each in _newer_than(choice, store)]
        if newer:
            raise AlreadyDecided(newer)
        store.remember_mounts(items)
        batch = store.last_decision() + 1
        for item, label, answer, _ in choices:
            if not item.content or (label is not None and not store.vectors.find(item.content)):
                raise PdmlError(f"{item.path} has not been embedded, so it cannot be decided")
            old = next(
                iter(store.items("id = ? AND path = ?", item.id, item.path)), store.find(item)
            )
            if old and old.content != item.content:  # another photograph had this name
                store.run("DELETE FROM decisions WHERE item = ?", old.id)
            number = store.save(item._replace(repeat=old.repeat) if old else item).id
            kind, name = (REJECT, None) if label is None else (LABEL, _tidy_label(label))
            columns = {"label": name, "sequence": item.sequence, "model": model, "answer": answer}
            store.decide(batch, kind, number, **columns)
            store.settle(number)
        return batch


def rename_label(folder: Path, old: str, new: str) -> int:
    """Rename a label, or merge it into an existing one, and return the number of the batch."""
    with writing(folder) as store:
        if not old or old not in Labels(store):
            raise PdmlError(f"the gallery has no label {old!r}")
        batch = store.last_decision() + 1
        store.decide(batch, RENAME, None, subject=old, label=_tidy_label(new))
        for item in store.items("label = ?", old):
            store.settle(item.id)
        return batch


def undo(folder: Path, batch: int, ids: Collection[int] | None = None) -> list[Decision]:
    """Take back a batch of decisions, or only those of it with the given ids, and return them."""
    with writing(folder) as store:
        undone = [
            each for each in _read(store, "batch = ?", batch) if ids is None or each.id in ids
        ]
        numbers = []
        for each in undone:
            if each.kind == RENAME:
                numbers += [item.id for item in store.items("label = ?", each.label)]
            else:
                numbers.append(store.value("SELECT item FROM decisions WHERE id = ?", each.id))
            store.undo(each.id)
        for number in dict.fromkeys(numbers):
            store.settle(number)
        return undone


def decisions(folder: Path, after: int = 0) -> list[Decision]:
    """The decisions whose id is above `after`, oldest first."""
    with reading(folder) as store:
        return _read(store, "decisions.id > ?", after)


def standing(history: Iterable[Decision]) -> list[Decision]:
    """The latest decision about each image."""
    return list({(each.path, each.box): each for each in history if each.path}.values())


def _newer_than(choice: Choice, store: Store) -> list[Decision]:
    same_image = "path = ? AND content = ? AND decisions.id > ?"
    return _read(store, same_image, choice.item.path, choice.item.content, choice.replaces or 0)


def _read(store: Store, condition: str, *values: object) -> list[Decision]:
    rows = store.raw(
        "SELECT decisions.id, batch, time, kind, decisions.label, subject, path, box, content,"
        " decisions.sequence, stamp, model, answer"
        f" FROM decisions LEFT JOIN items ON item = items.id WHERE {condition} ORDER BY 1",
        *values,
    )
    found, current = [], store.fact("model")
    for *cells, answer in rows.fetchall():
        number, batch, time, kind, label, old, path, box, content, sequence, stamp, model = map(
            as_text, cells
        )
        label, box = label and store.renamed(label, number), box and as_box(box)
        if path and store.move:
            path = store.move.located(Item(path, box, content=content, stamp=stamp))
        image = path, box, content, sequence or "", answer if model == current else None
        found.append(
            Decision(number, batch, time, kind, label, old if kind == RENAME else None, *image)
        )
    return found


def _tidy_label(label: str) -> str:
    if not label.strip():
        raise PdmlError("a label cannot be blank")
    return tidy(label)
