"""Export to ONNX."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from pdml.core.errors import require_extra
from pdml.core.files import atomic
from pdml.network.network import Network


class _Outputs(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        items = self.network(images)
        return items.vectors, items.kappa, items.levels.flatten(1) / items.levels.shape[1] ** 0.5


def export_onnx(network: Network, path: Path) -> None:
    """Map `images` in [0, 1] (n, 3, S, S) to `vectors` (n, M), `kappa` and `joined` (n, L·M)."""
    require_extra("onnxscript", "onnx", "An ONNX file")
    size = network.preprocessing.size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _Outputs(network).eval(),
            (torch.zeros(2, 3, size, size, device=network.device),),
            input_names=["images"],
            output_names=["vectors", "kappa", "joined"],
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
