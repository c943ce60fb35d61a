"""One answer's evidence as bytes, to keep beside a decision and to calibrate on later."""

import json
import zlib

import torch
from torch.nn.functional import pad

from pdml.confidence.evidence import NEIGHBOURS, Evidence

FORMAT = 1


def encode_record(evidence: Evidence, candidates: list[int]) -> bytes:
    """`candidates` names the gallery image behind each column of the evidence's one row."""
    count = int(evidence.is_candidate.sum())
    fields = {
        name: (values[0, :count] if values.ndim == 2 else values[0]).tolist()
        for name, values in evidence.tensors().items()
    }
    record = {"format": FORMAT, "candidates": candidates[:count]}
    return zlib.compress(json.dumps(record | {"evidence": fields}).encode())


def decode_record(data: bytes) -> tuple[Evidence, list[int]]:
    """What `encode_record` was given."""
    record = json.loads(zlib.decompress(data))
    fields = {name: torch.tensor([values]) for name, values in record["evidence"].items()}
    padding = (0, NEIGHBOURS - len(record["candidates"]))
    for name, values in fields.items():
        filler = {"distances": torch.inf, "images": 1}.get(name, 0)
        fields[name] = pad(values, padding, value=filler) if values.ndim == 2 else values
    return Evidence(**fields), record["candidates"]
