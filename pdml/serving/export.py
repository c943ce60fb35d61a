"""Export to ONNX."""

import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from pdml.errors import PdmlError
from pdml.files import atomic
from pdml.models.network import Network


class _TopLevel(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.network.projections[-1](self.network.features(images)[-1])
        return nn.functional.normalize(raw), raw.norm(dim=1)


def export_onnx(network: Network, path: Path) -> None:
    """Write one file that maps `images` in [0, 1] (n, 3, S, S) to `vectors` (n, M) and `kappa`."""
    if not find_spec("onnxscript"):
        raise PdmlError(
            'export needs the onnx extra: run `pip install ".[onnx]"` in pdml\'s source'
        )
    size = network.preprocessing.size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _TopLevel(network).eval(),
            (torch.zeros(2, 3, size, size, device=network.device),),
            input_names=["images"],
            output_names=["vectors", "kappa"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    resizing = {k: v for k, v in asdict(network.preprocessing).items() if k not in ("mean", "std")}
    program.model.metadata_props["resizing"] = json.dumps(resizing)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which name this machine's folders
    with atomic(path) as partial:
        program.save(partial, external_data=False)
