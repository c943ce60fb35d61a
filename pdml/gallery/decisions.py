"""Recording, listing and undoing what the user decided. Each change is one short transaction."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pdml.core.errors import PdmlError
from pdml.gallery.database import reading, writing
from pdml.gallery.embedding import require_model
from pdml.gallery.items import Item
from pdml.gallery.listing import by_known_names
from pdml.gallery.sql import as_text
from pdml.gallery.store import LABEL, REJECT, RENAME, Labels, Store
from pdml.sources.folders import tidy


class Choice(NamedTuple):
    """What to decide about an image whose `content` is known."""

    item: Item
    label: str | None
    """None rejects the image."""
    answer: bytes | None = None
    """The gallery's answer for the image just before the decision, for `calibrate`."""


class Decision(NamedTuple):
    id: int
    batch: int
    kind: str
    """`label`, `reject`, `rename`, or `remove` for `pdml remove`."""
    label: str | None
    """Under today's name."""
    path: str | None
    content: str | None
    """A rename has no path or content."""
    answer: bytes | None
    """None if the gallery has moved to another model since."""


class AlreadyDecided(PdmlError):
    """Someone else has decided about the same images meanwhile."""

    def __init__(self, decisions: list[Decision]) -> None:
        super().__init__(f"{decisions[0].path} has been decided meanwhile, perhaps in another tab")
        self.decisions = decisions


def decide(folder: Path, choices: Sequence[Choice], model: str, overrule: bool = False) -> int:
    """Label or reject embedded images, all or none, and return the number of the batch.

    Args:
        model: the identity of the model that gave the answers.
        overrule: decide even those that have a decision, and do not raise `AlreadyDecided`.
    """
    with writing(folder) as store:
        require_model(store, model)
        items = by_known_names([choice.item for choice in choices], store)
        same_image = "path = ? AND content = ?"
        earlier = [each for i in items for each in _read(store, same_image, i.path, i.content)]
        if earlier and not overrule:
            raise AlreadyDecided(earlier)
        store.remember_mounts(items)
        batch = store.last_decision() + 1
        for item, (_, label, answer) in zip(items, choices, strict=True):
            if not item.content or (label is not None and not store.vectors.find(item.content)):
                raise PdmlError(f"{item.path} has not been embedded, so it cannot be decided")
            if (old := store.find(item)) and old.content != item.content:
                store.set_aside(old)
                store.run("DELETE FROM decisions WHERE item = ?", old.id)  # its removals
            number = store.save(item).id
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


def undo(folder: Path, batch: int) -> list[Decision]:
    """Take back a batch of decisions, and return them."""
    with writing(folder) as store:
        undone, numbers = _read(store, "batch = ?", batch), []
        for each in undone:
            if each.kind == RENAME:
                numbers += [item.id for item in store.items("label = ?", each.label)]
            else:
                numbers.append(store.value("SELECT item FROM decisions WHERE id = ?", each.id))
            store.undo(each.id)
        for number in dict.fromkeys(numbers):
            store.settle(number)
        return undone


def decisions(folder: Path) -> list[Decision]:
    """All decisions, oldest first."""
    with reading(folder) as store:
        return _read(store, "1")


def standing(history: Iterable[Decision]) -> list[Decision]:
    """The latest decision about each image."""
    return list({(each.path, each.content): each for each in history if each.path}.values())


def _read(store: Store, condition: str, *values: object) -> list[Decision]:
    sql = f"""SELECT decisions.id, batch, kind, decisions.label, path, content,
        CASE WHEN model = ? THEN answer END
        FROM decisions LEFT JOIN items ON item = items.id WHERE {condition} ORDER BY 1"""
    found = []
    for *cells, answer in store.raw(sql, store.fact("model"), *values).fetchall():
        number, batch, kind, label, path, content = map(as_text, cells)
        label = label and store.renamed(label, number)
        found.append(Decision(number, batch, kind, label, path, content, answer))
    return found


def _tidy_label(label: str) -> str:
    if not label.strip():
        raise PdmlError("a label cannot be blank")
    return tidy(label)
