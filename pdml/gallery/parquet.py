"""A gallery as rows for a vector database, and answers from the rows that it gives back."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from pdml.confidence.evidence import Classes
from pdml.confidence.posterior import Posterior
from pdml.core.errors import PdmlError, require_extra
from pdml.core.files import atomic
from pdml.gallery.folder import refuse_to_overwrite
from pdml.gallery.loading import load_gallery
from pdml.model.answers import Answer, make_answers
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings, Patches
from pdml.retrieval.search import search

FORMAT = 2
_GROUP = 2048  # rows written at once


def export_parquet(gallery: str | Path, out: str | Path) -> None:
    """Write a row for each of a gallery's images, with all that `rank` needs."""
    require_extra("pyarrow", "parquet", "A Parquet file")
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    stored = load_gallery(gallery, "cpu", exact=True)
    refuse_to_overwrite(Path(out), [*stored.sources, *stored.paths])
    facts = {"format": FORMAT, "model": stored.model.identity, "classes": stored.classes.count}
    shared = json.dumps(facts | {"posterior": asdict(stored.posterior)})

    def text(values: pd.Series) -> Any:
        return pa.array([each.encode(errors="replace") for each in values], pa.string())

    def group(part: Any) -> Any:
        columns = {"id": part.table["id"], "box": pa.array(part.table["box"], pa.list_(pa.int32()))}
        columns |= {name: text(part.table[name]) for name in ("path", "label")}
        vectors = stored.model.search_vectors(part).numpy()
        for name, values in {"vector": vectors, "embedding": part.embeddings.floats()}.items():
            columns[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        if patches := part.embeddings.patches:
            columns["patches"] = pa.array(map(bytes, patches.read().numpy()), pa.binary())
        return pa.table(columns | {"gallery": [shared] * len(part)})

    with atomic(Path(out)) as partial, ParquetWriter(partial, group(stored[:1]).schema) as writer:
        for start in range(0, len(stored), _GROUP):
            writer.write_table(group(stored[start : start + _GROUP]))


def rank(
    model: Model, item: Embeddings, rows: Any, k: int = 5, absent_share: float | None = None
) -> Answer:
    """Answer one embedded query from exported rows: its nearest, and all others of their labels.

    Args:
        rows: anything that `pandas.DataFrame` takes, with the exported columns.
    """
    item = model.own(item)
    table = pd.DataFrame(rows)
    needed = ["id", "path", "label", "box", "embedding", "gallery"]
    if len(item) != 1 or table.empty or not set(needed) <= set(table):
        raise PdmlError(f"rank takes one query, and rows with the columns {', '.join(needed)}")
    table = table.drop_duplicates("id")
    facts = json.loads(table["gallery"].iloc[0])
    if facts["format"] not in range(1, FORMAT + 1):
        raise PdmlError(f"these rows have format version {facts['format']}: upgrade pdml")
    if facts["model"] != model.identity:
        raise PdmlError("these rows were made by another model")
    items = Embeddings.from_floats(np.stack(table["embedding"].tolist()), model.shape)
    if item.patches:
        if "patches" not in table:
            raise PdmlError("this model matches patches, so the rows need the column patches")
        packed = np.stack([np.frombuffer(each, np.uint8) for each in table["patches"]])
        items = replace(items, patches=Patches.of(torch.from_numpy(packed)))
    table["box"] = [[int(edge) for edge in box] if np.ndim(box) else None for box in table["box"]]
    classes = replace(Classes.of(table["label"], items), count=facts["classes"])
    posterior = Posterior.from_json(facts["posterior"]).assuming(absent_share)
    found = search(model.metric, item, items, max(k, classes.search_depth))
    return make_answers(["0"], model.metric, item, found, k, table, classes, posterior)[0]
