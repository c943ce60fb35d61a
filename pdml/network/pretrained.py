"""Finding and building pretrained networks: timm's, the Hugging Face Hub's, and GoogLeNet."""

import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from timm.models import FeatureInfo, PretrainedCfg
from timm.models._features import FeatureGetterNet
from timm.models._hub import load_model_config_from_path
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

from pdml.core.errors import DownloadError, PdmlError, is_full_disk
from pdml.images.transforms import Preprocessing
from pdml.network.weights import create_from_file

log = logging.getLogger(__name__)

_GOOGLENET_STAGES = ["conv1", "conv3", "inception3b", "inception4e", "inception5b"]
_HUB = "hf-hub:"
_DEFAULT_CONFIG = PretrainedCfg(classifier=("head", "fc", "classifier"))  # type: ignore[arg-type]
"""For a user's own model that has none registered."""


@dataclass(frozen=True)
class HubConfig:
    """A Hub model's configuration. It is stored with the weights, so that they load offline."""

    architecture: str
    pretrained_cfg: dict[str, Any]
    arguments: dict[str, Any]


def hub_config(name: str, weights: Path | None = None) -> HubConfig | None:
    """The configuration of `hf-hub:owner/model`, or None for any other name.

    With local weights it comes from the `config.json` beside them, or from timm's own list.
    """
    if not name.startswith(_HUB):
        return None
    repository, timm_name = name.removeprefix(_HUB), name.removeprefix(f"{_HUB}timm/")
    try:
        if weights and weights.with_name("config.json").is_file():
            config, architecture, arguments = load_model_config_from_path(weights.parent)
        elif weights and timm_name in timm.list_pretrained():
            config = _timm_config(timm_name, None).to_dict()
            architecture, arguments = config["architecture"], {}
        else:
            config, architecture, arguments = timm.models.load_model_config_from_hf(repository)
    except KeyError:
        raise PdmlError(f"model.backbone: {name} is not a timm model") from None
    except Exception as error:  # The Hub's client has many error types of its own.
        raise PdmlError(
            f"model.backbone: could not read the configuration of {name} ({_cause(error)}). To "
            "work offline, put its config.json beside the file that model.weights names."
        ) from error
    config = {key: value for key, value in config.items() if not key.startswith(("label_", "file"))}
    return HubConfig(architecture, config, arguments)


def has_final_norm(name: str, hub: HubConfig | None, size: int) -> bool:
    """Whether a norm follows the last stage, as in Swin and ViTs, and timm can apply it to maps."""
    net: Any = build_net(name, hub, (), size, weights=False)[0]
    norm = getattr(net, "norm", None)
    return isinstance(norm, nn.LayerNorm) and hasattr(net, "forward_intermediates")


def preprocessing_for(
    name: str, size: int, crop: float | None, hub: HubConfig | None = None
) -> Preprocessing:
    """The normalisation and interpolation that the backbone was pretrained with."""
    if name == "googlenet":
        return Preprocessing(size, crop, "bilinear", (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
    config = _timm_config(name, hub)
    return Preprocessing(size, crop, config.interpolation, tuple(config.mean), tuple(config.std))


def build_net(
    name: str,
    hub: HubConfig | None,
    maps: Sequence[int],
    size: int,
    weights: Path | bool,
    final_norm: bool = False,
) -> tuple[nn.Module, list[str]]:
    """The network, and the name of the module that ends each of its stages.

    Args:
        maps: the stages whose feature maps the network returns, as list indices. With none, it
            lacks only its classifier and returns its own pooled features.
        weights: True downloads the pretrained weights, a path reads them, False leaves them
            random, for a stored model to fill.
        final_norm: pass the maps through the network's final norm.
    """

    def build(weights: Path | bool) -> tuple[nn.Module, list[str]]:
        if name == "googlenet":
            return _googlenet(maps, weights)
        return _from_timm(name, hub, maps, size, weights, final_norm)

    if isinstance(weights, Path) and not weights.is_file():
        raise PdmlError(f"model.weights: there is no file {weights}")
    try:
        return build(weights)
    except PdmlError:
        raise
    except Exception as error:  # The hubs, timm and the weight readers have their own types.
        cause = _cause(error)
        if is_full_disk(error):
            raise PdmlError(f"the disk is too full for the weights of {name} ({cause})") from None
    try:
        build(False)  # blame the weights only if the network can be built without them
    except Exception:
        fault = f"gives no feature maps at model.stages {list(maps)}" if maps else "cannot be built"
        raise PdmlError(f"{name} {fault} ({cause})") from None
    if isinstance(weights, Path):
        raise PdmlError(f"model.weights: {weights} does not hold weights for {name} ({cause})")
    raise DownloadError(f"could not fetch the pretrained weights of {name} ({cause})")


def stage_numbers(stages: Sequence[int], count: int, param: str = "model.stages") -> list[int]:
    """Convert stages, which may be negative, to increasing numbers from 0 to `count` − 1."""
    numbers = [stage % count for stage in stages if -count <= stage < count]
    if len(numbers) < len(stages) or numbers != sorted(set(numbers)):
        raise PdmlError(f"{param} must increase, from {-count} to {count - 1} for this backbone")
    return numbers


def _timm_config(name: str, hub: HubConfig | None) -> Any:
    if not timm.is_model(registered := hub.architecture if hub else name):
        raise PdmlError(
            f"model.backbone {registered!r} is not registered with timm, and is not {_HUB}owner/"
            "model or googlenet. If it is your own, first import the module that registers it "
            "(on the command line, as in `pdml --import custom.nets index`)."
        )
    if hub is not None:
        return timm.models.resolve_pretrained_cfg(hub.architecture, hub.pretrained_cfg)
    try:
        return timm.get_pretrained_cfg(name) or _DEFAULT_CONFIG
    except RuntimeError as error:
        raise PdmlError(f"model.backbone: {error}") from None


def _from_timm(
    name: str,
    hub: HubConfig | None,
    maps: Sequence[int],
    size: int,
    weights: Path | bool,
    final_norm: bool,
) -> tuple[nn.Module, list[str]]:
    config, name = _timm_config(name, hub), hub.architecture if hub else name
    options: dict[str, Any] = {}
    if hub is not None:  # Its arguments are for the network, and must not reach timm's factory.
        reserved = inspect.signature(timm.create_model).parameters
        options = {key: value for key, value in hub.arguments.items() if key not in reserved}
        options["pretrained_cfg"] = hub.pretrained_cfg
    elif config is _DEFAULT_CONFIG:
        options["pretrained_cfg"] = config.to_dict()
    if config.fixed_input_size:
        options["img_size"] = size
    create = partial(timm.create_model, name, pretrained=bool(weights), **options)
    if isinstance(weights, Path):
        create = partial(create_from_file, create, weights)
        whole = create(num_classes=0)  # This checks the file against the whole network.
    elif weights and not config.has_weights and _is_users_own(name):
        log.warning("%s has no pretrained weights, so it starts from random ones", name)
        create = partial(_create_seeded, create)
    if maps and not final_norm:
        net = create(features_only=True, out_indices=tuple(maps))
        if not isinstance(getattr(net, "feature_info", None), FeatureInfo):
            raise PdmlError(f"{name} gives no feature maps: create it with build_model_with_cfg")
    else:
        net = whole if isinstance(weights, Path) else create(num_classes=0)
    info = getattr(net, "feature_info", [])
    names = [stage["module"] for stage in getattr(info, "info", info)]
    numbers = stage_numbers(maps, len(names))
    return FeatureGetterNet(net, tuple(numbers), norm=True) if maps and final_norm else net, names


def _is_users_own(name: str) -> bool:
    return not timm.model_entrypoint(name).__module__.startswith("timm.")


def _create_seeded(create: Callable[..., nn.Module], **options: Any) -> nn.Module:
    """The same random weights each time, so that the untrained baseline is training's start."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return create(pretrained=False, **options)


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
