"""Pretrained networks from timm, and torchvision's GoogLeNet, behind one interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.feature_extraction import create_feature_extractor

from pdml.data.transforms import Preprocessing
from pdml.errors import PdmlError

_GOOGLENET_STAGES = ["conv1", "conv3", "inception3b", "inception4e", "inception5b"]


def preprocessing_for(name: str, size: int, crop: float | None) -> Preprocessing:
    """The normalisation and interpolation that the backbone was pretrained with."""
    if name == "googlenet":
        return Preprocessing(size, crop, "bilinear", (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
    config = _timm_config(name)
    return Preprocessing(size, crop, config.interpolation, config.mean, config.std)


class Backbone(nn.Module):
    """From images in [0, 1] (B, 3, H, W) to a list of feature maps (B, C, h, w).

    Args:
        stages: which feature maps, counted as in a list. With none, the backbone's own pooled
            features, such as a class token, come as one 1×1 map.
        weights: True downloads the pretrained weights, a path reads them, False leaves them
            random, for a stored model to fill.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, stages: Sequence[int], preprocessing: Preprocessing, weights: Path | bool
    ) -> None:
        super().__init__()
        self.pooled, self.preprocessing = not stages, preprocessing
        for key in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, key))[:, None, None]
            self.register_buffer(key, values, persistent=False)
        if isinstance(weights, Path) and not weights.is_file():
            raise PdmlError(f"model.weights: there is no file {weights}")
        build = _googlenet if name == "googlenet" else _from_timm
        try:
            self.net, self.stage_names = build(name, stages, preprocessing.size, weights)
        except PdmlError:
            raise
        except Exception as error:  # the hubs, timm and the weight readers each have their own
            raise PdmlError(_advice(name, stages, preprocessing.size, weights, error)) from error
        self.channels = self._probe(name)

    def forward(self, images: Tensor) -> list[Tensor]:
        output = self.net(self._standardised(images))
        if self.pooled:
            return [output[:, :, None, None]]
        maps = list(output.values() if isinstance(output, dict) else output)
        if getattr(self.net, "output_fmt", None) == "NHWC":
            return [features.permute(0, 3, 1, 2) for features in maps]
        return maps

    def freeze_stages(self, count: int) -> None:
        """Stop the gradient of everything up to the end of the first `count` stages."""
        if count > len(self.stage_names):
            raise PdmlError(f"train.frozen_stages: this backbone has {len(self.stage_names)}")
        if count == 0:
            return
        for name, module in self.net.named_modules():
            is_last = _flat(name).endswith(_flat(self.stage_names[count - 1]))
            for parameter in module.parameters(recurse=is_last):
                parameter.requires_grad_(False)
            if is_last:
                return

    def _standardised(self, images: Tensor) -> Tensor:
        """Channels last, in which convolutions run faster on both CPUs and GPUs."""
        return images.clone(memory_format=torch.channels_last).sub_(self.mean).div_(self.std)

    @torch.no_grad()
    def _probe(self, name: str) -> list[int]:
        size = self.preprocessing.size
        try:
            return [features.shape[1] for features in self.eval()(torch.zeros(1, 3, size, size))]
        except (AssertionError, RuntimeError) as error:
            raise PdmlError(f"model.image_size {size} does not suit {name}: {error}") from error


def _flat(name: str) -> str:
    """timm's feature wrappers rename `stages.0` to `stages_0` or `model.stages.0`."""
    return "_" + name.replace(".", "_")


def _timm_config(name: str) -> Any:
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        raise PdmlError(f"model.backbone {name!r} is not googlenet or a timm name and tag")
    return config


def _from_timm(
    name: str, stages: Sequence[int], size: int, weights: Path | bool
) -> tuple[nn.Module, list[str]]:
    options: dict[str, Any] = {"features_only": True, "out_indices": tuple(stages)}
    if not stages:
        options = {"num_classes": 0}
    if _timm_config(name).fixed_input_size:
        options["img_size"] = size
    if isinstance(weights, Path):
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    net = timm.create_model(name, pretrained=bool(weights), **options)
    info = getattr(net, "feature_info", [])
    names = [stage["module"] for stage in getattr(info, "info", info)]
    _choose(names, stages)
    return net, names


def _googlenet(
    name: str, stages: Sequence[int], size: int, weights: Path | bool
) -> tuple[nn.Module, list[str]]:
    net = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    if weights:
        state = (
            timm.models.load_state_dict(str(weights))
            if isinstance(weights, Path)
            else torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1.get_state_dict(check_hash=True)
        )
        net.load_state_dict({key: value for key, value in state.items() if "aux" not in key})
    net.dropout = net.fc = nn.Identity()
    if stages:
        net = create_feature_extractor(net, _choose(_GOOGLENET_STAGES, stages))
    return net, _GOOGLENET_STAGES


def _choose(names: list[str], stages: Sequence[int]) -> list[str]:
    count = len(names)
    places = [stage % count for stage in stages if -count <= stage < count]
    if len(places) < len(stages) or places != sorted(set(places)):
        raise PdmlError(f"model.stages must rise, from {-count} to {count - 1} for this backbone")
    return [names[place] for place in places]


def _advice(
    name: str, stages: Sequence[int], size: int, weights: Path | bool, error: Exception
) -> str:
    """Blame the weights only if the backbone can be built without them."""
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
    try:
        (_googlenet if name == "googlenet" else _from_timm)(name, stages, size, False)
    except Exception:
        return f"{name} gives no feature maps at model.stages {list(stages)} ({cause})"
    if isinstance(weights, Path):
        return f"model.weights: {weights} does not hold weights for {name} ({cause})"
    return (
        f"could not fetch the pretrained weights of {name} ({cause})\n"
        "Connect to the network, or download them elsewhere and set model.weights to the file."
    )
