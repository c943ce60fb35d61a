"""Keeping a query from finding its own file in the gallery."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdml.confidence.evidence import Groups
from pdml.core.files import digest
from pdml.retrieval.search import Neighbours
from pdml.splitting.copies import components

_SAME_IMAGE = 0.99  # a cosine that two embeddings of one image exceed, whatever their precision


def own_rows(source: Any, rows: Tensor, cosines: Tensor, table: pd.DataFrame) -> list[int]:
    """Those of a query's neighbours `rows` that come from its own file.

    A path is compared with theirs. An upload has no path, so it is known by its bytes.
    """
    alike = rows[cosines > _SAME_IMAGE].tolist()
    if isinstance(source, str | os.PathLike):
        paths, name = table["path"].to_numpy(), Path(source).name
        likely = {*alike, *(row for row in rows.tolist() if paths[row].endswith(name))}
        return [row for row in likely if _is_same_file(source, paths[row])]
    if not alike or (data := _bytes_of(source)) is None:
        return []
    content = int(digest(hashlib.sha256(data).hexdigest(), None), 16)
    return [row for row in alike if int(table["content"].iloc[row]) == content]


def leave_out(
    found: Neighbours, own: Sequence[list[int]], sequences: Tensor, size: int
) -> tuple[Neighbours, Groups | None]:
    """Take each query's `own` rows out of its sequence's results, in a gallery of that size."""
    links = [(size + int(sequences[query]), row) for query, rows in enumerate(own) for row in rows]
    if not links:
        return found, None
    numbers = torch.from_numpy(components(size + len(own), np.array(links))).long()
    groups = numbers[size + sequences], numbers[:size]
    is_own = groups[1][found.indices] == groups[0][:, None]
    distances, order = found.distances.masked_fill(is_own, torch.inf).sort(stable=True)
    return Neighbours(distances, found.indices.gather(1, order)), groups


def _is_same_file(first: Any, second: str) -> bool:
    with suppress(OSError):  # the gallery's photographs may be offline
        return Path(first).samefile(second)
    return False


def _bytes_of(source: Any) -> Any:
    if isinstance(source, bytes | bytearray | memoryview):
        return source
    with suppress(AttributeError, OSError):  # it is no file, or one that can be read only once
        source.seek(0)
        return source.read()
    return None
