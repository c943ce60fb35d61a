"""A gallery on disk: `items.safetensors`, and in `model/` a copy of the model that made it."""

import json
import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from pdml.confidence.evidence import NEIGHBOURS, Classes, evidence_for
from pdml.confidence.posterior import Posterior
from pdml.core.errors import PdmlError
from pdml.core.files import atomic, write_json
from pdml.images.loading import Pixels
from pdml.images.reading import Box, Source, as_sources
from pdml.models.embeddings import Embeddings
from pdml.models.inference import embed
from pdml.models.storage import DESCRIPTION, WEIGHTS
from pdml.retrieval.search import search
from pdml.serving.answers import Answer, make_answers
from pdml.serving.calibration import Calibration
from pdml.serving.model import Model, load

log = logging.getLogger(__name__)

FORMAT = "1"
ITEMS = "items.safetensors"
COLUMNS = ["path", "label", "box", "content", "source"]
"""`content` names the file's bytes and the box; `source` is the folder or CSV that was indexed."""


@dataclass(frozen=True, eq=False)
class Gallery(Embeddings):
    """Embedded images, with a row of `table` for each and the model that embedded them."""

    table: pd.DataFrame
    model: Model
    calibration: Calibration | None = None

    @property
    def paths(self) -> list[str]:
        return self.table["path"].tolist()

    @property
    def labels(self) -> list[str] | None:
        """Each image's label, or None unless every image has one."""
        labels = self.table["label"].tolist()
        return labels if all(labels) else None

    @cached_property
    def classes(self) -> Classes:
        return Classes.of(self.table["label"], len(self))

    @property
    def posterior(self) -> Posterior | None:
        """As `pdml calibrate` fitted it, or else the model's."""
        return self.calibration.posterior if self.calibration else self.model.posterior

    def query(
        self,
        images: Source | Iterable[Source],
        k: int = 5,
        *,
        absent_share: float | None = None,
        boxes: Sequence[Box | None] | None = None,
        skip_unreadable: bool = False,
    ) -> list[Answer]:
        """An answer for each image, with its k nearest matches.

        Args:
            absent_share: the share of queries that you expect the gallery to have no match for.
            boxes: for each image, the part to ask with.
            skip_unreadable: answer an unreadable image with its `error`, and go on.
        """
        sources = as_sources(images)
        if k < 1:
            raise PdmlError("a search needs k of at least 1")
        pixels = Pixels(sources, boxes or [None] * len(sources), self.model.network.preprocessing)
        posterior = self.posterior and self.posterior.assuming(absent_share)

        def answer(rows: list[int]) -> list[Answer]:
            names = [_name(sources[row], row) for row in rows]
            try:
                items = embed(self.model.network, pixels.take(rows), self.model.runtime)
            except PdmlError as error:
                if not skip_unreadable:
                    raise
                if len(rows) == 1:
                    return [Answer(names[0], error=str(error))]
                return [each for row in rows for each in answer([row])]
            return self._answers(names, items, k, posterior)

        batches = self.model.runtime.own_batches(len(sources))
        progress = self.model.runtime.progress(batches, "searching", len(batches))
        return [each for rows in progress for each in answer(rows.tolist())]

    def _answers(
        self, names: list[str], items: Embeddings, k: int, posterior: Posterior | None
    ) -> list[Answer]:
        metric, classes, belief = self.model.metric, self.classes, None
        found = search(metric, items, self, max(k, NEIGHBOURS))
        if posterior:
            belief = posterior(evidence_for(metric, items, self, classes, found=found))
        threshold = posterior.threshold if posterior else 1
        return list(make_answers(names, self.table, found.nearest(k), classes, belief, threshold))

    def warn_if_changed(self) -> None:
        if self.calibration and not self.calibration.fits(self.table["label"]):
            log.warning(
                "The gallery has changed since it was calibrated, so a precision of %g is no "
                "longer assured. Run `pdml calibrate` again.",
                self.calibration.precision,
            )


def _name(source: Source, number: int) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else str(number)


def load_gallery(folder: str | Path, device: str = "auto") -> Gallery:
    """Load what `pdml index` wrote."""
    gallery = read_gallery(Path(folder), device)
    gallery.warn_if_changed()
    return gallery


def read_gallery(folder: Path, device: str) -> Gallery:
    if not (folder / ITEMS).is_file():
        raise PdmlError(f"there is no gallery in {folder}: make one with `pdml index`")
    try:
        with safe_open(folder / ITEMS, "pt") as file:
            header = file.metadata()
            if header["format"] != FORMAT:
                raise PdmlError(
                    f"the gallery in {folder} has format version {header['format']}, and this "
                    f"release reads {FORMAT}: upgrade pdml"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        table = pd.DataFrame(json.loads(tensors.pop("table").numpy().tobytes()), dtype=object)
        model, calibration = load(folder / "model", device), Calibration.load(folder)
        gallery = Gallery(**tensors, table=table[COLUMNS], model=model, calibration=calibration)
        if gallery.model.identity != header["model"]:
            raise ValueError("its model was replaced")
    except PdmlError:
        raise
    except (KeyError, SafetensorError, TypeError, ValueError) as error:
        raise PdmlError(f"the gallery in {folder} is damaged ({error}): index it anew") from error
    return gallery


def save_gallery(gallery: Gallery, folder: Path) -> None:
    """Replace the items in one step, or make the whole folder in one step if it is new."""
    table = bytearray(json.dumps(gallery.table[COLUMNS].to_dict("list")), "ascii")
    tensors = gallery.tensors() | {"table": torch.frombuffer(table, dtype=torch.uint8)}
    items = save(tensors, {"format": FORMAT, "model": gallery.model.identity})
    if (folder / ITEMS).exists():
        with atomic(folder / ITEMS) as partial:
            partial.write_bytes(items)
        # The model embeds as the stored one does, but its confidence may have been fitted anew.
        write_json(folder / "model" / DESCRIPTION, gallery.model.description)
        return
    with atomic(folder.resolve()) as partial:
        (partial / "model").mkdir(parents=True)
        for name in (DESCRIPTION, WEIGHTS):
            shutil.copyfile(gallery.model.folder / name, partial / "model" / name)
        (partial / ITEMS).write_bytes(items)
        read_gallery(partial, "cpu")  # the model may have been retrained while it was in use
