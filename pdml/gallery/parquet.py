"""A gallery as rows for a vector database, and answers from the rows that it gives back."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pdml.confidence.evidence import NEIGHBOURS, Classes
from pdml.confidence.posterior import Posterior
from pdml.core.errors import PdmlError, require_extra
from pdml.core.files import atomic
from pdml.gallery.gallery import Gallery
from pdml.model.answers import Answer, make_answers
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings
from pdml.retrieval.search import search

FORMAT = 1
_GROUP = 8192  # rows written at once


def export_parquet(gallery: Gallery, path: Path) -> None:
    require_extra("pyarrow", "parquet", "A Parquet file")
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    posterior = gallery.posterior and asdict(gallery.posterior)
    facts = {"format": FORMAT, "model": gallery.model.identity, "classes": gallery.classes.count}
    shared = json.dumps(facts | {"posterior": posterior})

    def text(values: pd.Series) -> Any:
        return pa.array([each.encode(errors="replace") for each in values], pa.string())

    def group(part: Any) -> Any:
        columns = {"id": part.table["id"], "box": pa.array(part.table["box"], pa.list_(pa.int32()))}
        columns |= {name: text(part.table[name]) for name in ("path", "label")}
        vectors = gallery.model.search_vectors(part).numpy()
        for name, values in {"vector": vectors, "embedding": part.embeddings.floats()}.items():
            columns[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        return pa.table(columns | {"gallery": [shared] * len(part)})

    with atomic(path) as partial, ParquetWriter(partial, group(gallery[:1]).schema) as writer:
        for start in range(0, len(gallery), _GROUP):
            writer.write_table(group(gallery[start : start + _GROUP]))


def rank(
    model: Model, item: Embeddings, rows: Any, k: int = 5, absent_share: float | None = None
) -> Answer:
    """One embedded query's answer, from exported rows: its shortlist, and all of those labels.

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
    if facts["format"] != FORMAT:
        raise PdmlError(f"these rows have format version {facts['format']}: upgrade pdml")
    if facts["model"] != model.identity:
        raise PdmlError("these rows were made by another model")
    items = Embeddings.from_floats(np.stack(table["embedding"].tolist()), model.shape)
    table["box"] = [[int(edge) for edge in box] if np.ndim(box) else None for box in table["box"]]
    classes = replace(Classes.of(table["label"], items), count=facts["classes"])
    posterior = facts["posterior"] and Posterior(**facts["posterior"]).assuming(absent_share)
    found = search(model.metric, item, items, max(k, NEIGHBOURS))
    return make_answers(["0"], model.metric, item, found, k, table, classes, posterior)[0]
