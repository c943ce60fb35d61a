"""A gallery on disk: `items.safetensors`, and in `model/` a copy of the model that made it."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from pdml.core.errors import PdmlError
from pdml.core.files import atomic
from pdml.models.embeddings import Embeddings
from pdml.models.storage import DESCRIPTION, WEIGHTS
from pdml.serving.model import Model, load

FORMAT = "1"
ITEMS = "items.safetensors"
COLUMNS = ["path", "label", "box", "content", "source"]
"""`content` names the file's bytes and the box; `source` is the folder or CSV that was indexed."""


@dataclass(frozen=True, eq=False)
class Gallery(Embeddings):
    """Embedded images, with a row of `table` for each and the model that embedded them."""

    table: pd.DataFrame
    model: Model

    @property
    def paths(self) -> list[str]:
        return self.table["path"].tolist()

    @property
    def labels(self) -> list[str] | None:
        """Each image's label, or None unless every image has one."""
        labels = self.table["label"].tolist()
        return labels if all(labels) else None


def load_gallery(folder: str | Path, device: str = "auto") -> Gallery:
    """Load what `pdml index` wrote."""
    folder = Path(folder)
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
        gallery = Gallery(**tensors, table=table[COLUMNS], model=load(folder / "model", device))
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
        return
    with atomic(folder.resolve()) as partial:
        (partial / "model").mkdir(parents=True)
        for name in (DESCRIPTION, WEIGHTS):
            shutil.copyfile(gallery.model.folder / name, partial / "model" / name)
        (partial / ITEMS).write_bytes(items)
        load_gallery(partial, "cpu")  # the model may have been retrained while it was in use
