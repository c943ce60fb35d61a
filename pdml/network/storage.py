"""A model on disk: a folder with `model.json` and `weights.safetensors`, and no pickled code."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from pdml.core.errors import PdmlError
from pdml.core.files import atomic, digest, file_digest, read_json, write_json
from pdml.images.transforms import Preprocessing
from pdml.network.architecture import Architecture
from pdml.network.folder import DESCRIPTION, WEIGHTS, require_model
from pdml.network.network import Network
from pdml.network.patches import PatchHead, PatchLayout

FORMAT = 3


def save_network(network: Network, folder: Path, **notes: Any) -> None:
    """Write the folder whole. `notes` join the description, for `load_network` to hand back."""
    weights = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    with atomic(folder) as partial:
        partial.mkdir()
        (partial / WEIGHTS).write_bytes(save(weights))
        description = {
            "format": FORMAT,
            "architecture": asdict(network.architecture),
            "preprocessing": asdict(network.preprocessing),
            "patches": asdict(network.patch_head.layout) if network.patch_head else None,
            "weights_sha256": file_digest(partial / WEIGHTS),
            **notes,
        }
        write_json(partial / DESCRIPTION, {**description, "checksum": digest(description)})


def load_network(folder: Path) -> tuple[Network, dict[str, Any]]:
    """The network, on the CPU and ready to embed, and its description."""
    require_model(folder)
    try:
        description = read_json(folder / DESCRIPTION)
        if description["format"] not in range(1, FORMAT + 1):
            raise PdmlError(
                f"the model in {folder} has format version {description['format']!r}, and this "
                f"release reads 1 to {FORMAT}: upgrade pdml"
            )
        if description["checksum"] != digest(
            {k: v for k, v in description.items() if k != "checksum"}
        ):
            raise ValueError(f"{DESCRIPTION} does not match its checksum")
        if file_digest(folder / WEIGHTS) != description["weights_sha256"]:
            raise ValueError(f"{WEIGHTS} does not match its checksum")
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's seed alone
            network = Network(
                TypeAdapter(Architecture).validate_python(description["architecture"]),
                TypeAdapter(Preprocessing).validate_python(description["preprocessing"]),
                weights=False,
            )
            if layout := description.get("patches"):
                layout = TypeAdapter(PatchLayout).validate_python(layout)
                network.patch_head = PatchHead(layout, network.backbone)
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (PdmlError, PermissionError):
        raise
    except (KeyError, OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise PdmlError(f"the model in {folder} is damaged ({cause}): copy it again") from error
    return network.eval().requires_grad_(False), description


def notes_in(description: dict[str, Any]) -> dict[str, Any]:
    """What `save_network` was given beside the network."""
    own = ("format", "architecture", "preprocessing", "patches", "weights_sha256", "checksum")
    return {key: value for key, value in description.items() if key not in own}
