"""Finding and building pretrained networks: timm's, the Hugging Face Hub's, and GoogLeNet."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torchvision
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

from pdml.core.errors import DownloadError, PdmlError, is_full_disk
from pdml.images.transforms import Preprocessing

_GOOGLENET_STAGES = ["conv1", "conv3", "inception3b", "inception4e", "inception5b"]
_HUB = "hf-hub:"


@dataclass(frozen=True)
class HubConfig:
    """What the Hub says of a model. It is stored with the weights, which then load offline."""

    architecture: str
    pretrained_cfg: dict[str, Any]
    arguments: dict[str, Any]


def hub_config(name: str) -> HubConfig | None:
    """Fetch the configuration of `hf-hub:owner/model`. None for any other name."""
    if not name.startswith(_HUB):
        return None
    try:
        config, architecture, arguments = timm.models.load_model_config_from_hf(
            name.removeprefix(_HUB)
        )
    except KeyError:
        raise PdmlError(f"model.backbone: {name} is not a timm model") from None
    except Exception as error:  # the Hub's client has many kinds of its own
        raise PdmlError(f"model.backbone: could not fetch {name} ({_cause(error)})") from error
    config = {key: value for key, value in config.items() if not key.startswith("label_")}
    return HubConfig(architecture, config, arguments)


def preprocessing_for(
    name: str, size: int, crop: float | None, hub: HubConfig | None = None
) -> Preprocessing:
    """The normalisation and interpolation that the backbone was pretrained with."""
    if name == "googlenet":
        return Preprocessing(size, crop, "bilinear", (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
    config = _timm_config(name, hub)
    return Preprocessing(size, crop, config.interpolation, tuple(config.mean), tuple(config.std))


def build_net(
    name: str, hub: HubConfig | None, maps: Sequence[int], size: int, weights: Path | bool
) -> tuple[nn.Module, list[str]]:
    """The network, and the name of the module that ends each of its stages.

    Args:
        maps: the stages whose feature maps the network returns, counted as in a list. With none
            it is whole but for its classifier, and returns its own pooled features.
        weights: True downloads the pretrained weights, a path reads them, False leaves them
            random, for a stored model to fill.
    """

    def build(weights: Path | bool) -> tuple[nn.Module, list[str]]:
        if name == "googlenet":
            return _googlenet(maps, weights)
        return _from_timm(name, hub, maps, size, weights)

    if isinstance(weights, Path) and not weights.is_file():
        raise PdmlError(f"model.weights: there is no file {weights}")
    try:
        return build(weights)
    except PdmlError:
        raise
    except Exception as error:  # the hubs, timm and the weight readers each have their own
        cause = _cause(error)
        if is_full_disk(error):
            raise PdmlError(f"the disk is too full for the weights of {name} ({cause})") from None
    try:
        build(False)  # blame the weights only if the network can be built without them
    except Exception:
        raise PdmlError(
            f"{name} gives no feature maps at model.stages {list(maps)} ({cause})"
        ) from None
    if isinstance(weights, Path):
        raise PdmlError(f"model.weights: {weights} does not hold weights for {name} ({cause})")
    raise DownloadError(f"could not fetch the pretrained weights of {name} ({cause})")


def stage_numbers(stages: Sequence[int], count: int) -> list[int]:
    """Stages that may count from the end, as rising numbers from 0 to `count` − 1."""
    numbers = [stage % count for stage in stages if -count <= stage < count]
    if len(numbers) < len(stages) or numbers != sorted(set(numbers)):
        raise PdmlError(f"model.stages must rise, from {-count} to {count - 1} for this backbone")
    return numbers


def _timm_config(name: str, hub: HubConfig | None) -> Any:
    if hub is not None:
        return timm.models.resolve_pretrained_cfg(hub.architecture, hub.pretrained_cfg)
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        raise PdmlError(
            f"model.backbone {name!r} is not a timm name and tag, {_HUB}owner/model or googlenet"
        )
    return config


def _from_timm(
    name: str, hub: HubConfig | None, maps: Sequence[int], size: int, weights: Path | bool
) -> tuple[nn.Module, list[str]]:
    options: dict[str, Any] = {}
    if hub is not None:  # its arguments are for the network, and may not steer timm's factory
        reserved = inspect.signature(timm.create_model).parameters
        options = {key: value for key, value in hub.arguments.items() if key not in reserved}
        options["pretrained_cfg"] = hub.pretrained_cfg
    options |= {"features_only": True, "out_indices": tuple(maps)} if maps else {"num_classes": 0}
    if _timm_config(name, hub).fixed_input_size:
        options["img_size"] = size
    if isinstance(weights, Path):
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
        options["pretrained_cfg_overlay"]["source"] = ""  # or the Hub would outrank the file
    net = timm.create_model(hub.architecture if hub else name, pretrained=bool(weights), **options)
    info = getattr(net, "feature_info", [])
    names = [stage["module"] for stage in getattr(info, "info", info)]
    stage_numbers(maps, len(names))
    return net, names


def _googlenet(maps: Sequence[int], weights: Path | bool) -> tuple[nn.Module, list[str]]:
    net = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    if weights:
        state = (
            timm.models.load_state_dict(str(weights))
            if isinstance(weights, Path)
            else torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1.get_state_dict(check_hash=True)
        )
        net.load_state_dict({key: value for key, value in state.items() if "aux" not in key})
    net.dropout = net.fc = nn.Identity()
    if maps:
        numbers = stage_numbers(maps, len(_GOOGLENET_STAGES))
        net = create_feature_extractor(net, [_GOOGLENET_STAGES[number] for number in numbers])
    return net, _GOOGLENET_STAGES


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
