"""A pretrained network that gives a feature map for each level."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from torch import Tensor, nn

from pdml.core.errors import PdmlError
from pdml.core.runtime import fast_layout
from pdml.images.transforms import Preprocessing
from pdml.network.architecture import Architecture
from pdml.network.pretrained import build_net, stage_numbers


class Backbone(nn.Module):
    """From images in [0, 1] (B, 3, H, W) to a list of feature maps (B, C, h, w).

    With `token_avg` pooling, each place of a map holds the class token and then that place's patch
    token. With `native` pooling, the network's own pooled features come as one 1×1 map.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, architecture: Architecture, preprocessing: Preprocessing, weights: Path | bool
    ) -> None:
        super().__init__()
        self.architecture, self.preprocessing = architecture, preprocessing
        for key in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, key))[:, None, None]
            self.register_buffer(key, values, persistent=False)
        name, pooling, size = architecture.backbone, architecture.pooling, preprocessing.size
        maps = architecture.stages if pooling in ("avg", "avg_max") else ()
        self.net, self.stage_names = build_net(name, architecture.hub, maps, size, weights)
        if pooling == "token_avg" and not (self.vit and self.vit.has_class_token):
            raise PdmlError(
                f"model.pooling token_avg needs a plain ViT with a class token, and {name} is not "
                "one: choose avg, avg_max or native"
            )
        self.levels = [len(self.stage_names) - 1]
        """The number of the stage that each level reads."""
        if pooling != "native":
            self.levels = stage_numbers(architecture.stages, len(self.stage_names))
        try:
            with torch.no_grad():
                self.channels = [z.shape[1] for z in self.eval()(torch.zeros(1, 3, size, size))]
        except (AssertionError, RuntimeError) as error:
            raise PdmlError(f"model.image_size {size} does not suit {name}: {error}") from error

    @property
    def vit(self) -> Any:
        """The network if it is a plain vision transformer, whose stages are blocks; else None."""
        model = getattr(self.net, "model", self.net)  # inside timm's wrapper for feature maps
        return model if isinstance(model, VisionTransformer) else None

    def forward(self, images: Tensor) -> list[Tensor]:
        images = self.standardised(images)
        if self.architecture.pooling != "token_avg":
            return self.as_maps(self.net(images))
        levels = self.vit.forward_intermediates(
            images,
            self.levels,
            return_prefix_tokens=True,
            norm=True,
            stop_early=True,
            intermediates_only=True,
        )
        return [with_class_token(patches, prefix) for patches, prefix in levels]

    def standardised(self, images: Tensor) -> Tensor:
        return images.clone(memory_format=fast_layout(images.device)).sub_(self.mean).div_(self.std)

    def as_maps(self, output: Any) -> list[Tensor]:
        """What the network returns, as a list of (B, C, h, w)."""
        if isinstance(output, Tensor):
            return [output[:, :, None, None]]
        maps = list(output.values() if isinstance(output, dict) else output)
        if getattr(self.net, "output_fmt", None) == "NHWC":
            return [features.permute(0, 3, 1, 2) for features in maps]
        return maps

    def modules_through(self, stage: int) -> list[nn.Module]:
        """The outermost modules up to the end of a stage, in order.

        A stage that timm has cut off, since no level reads it, comes after all of them.
        """
        wanted = _flat(self.stage_names[stage])
        matches = [name for name, _ in self.net.named_modules() if _flat(name).endswith(wanted)]
        if not matches:
            return list(self.net.children())
        modules, parent = [], self.net
        for name in min(matches, key=len).split("."):
            siblings, parent = list(parent.children()), parent.get_submodule(name)
            modules += siblings[: siblings.index(parent)]
        return [*modules, parent]

    def state_through(self, stage: int) -> Iterator[Tensor]:
        """Parameters and buffers up to the end of a stage, with a ViT's position embedding."""
        yield from getattr(self.net, "model", self.net).parameters(recurse=False)
        for module in self.modules_through(stage):
            yield from module.state_dict(keep_vars=True).values()

    def require_whole_patches(self) -> None:
        """Refuse a size at which the network would ignore the image's right and lower edges."""
        size = self.preprocessing.size
        stem = next((m for m in self.net.modules() if isinstance(m, PatchEmbed)), None)
        if stem is not None and size % (patch := stem.patch_size[0]):
            below = size - size % patch
            raise PdmlError(
                f"model.image_size {size} is not a multiple of the backbone's {patch} px patch, so "
                f"part of each image would go unseen: choose {below} or {below + patch}"
            )


def with_class_token(patches: Tensor, prefix: Tensor) -> Tensor:
    """(B, 2C, h, w), from patch tokens (B, C, h, w) and the tokens before them (B, P, C)."""
    places = patches.permute(0, 2, 3, 1)
    return torch.cat([prefix[:, :1, None].expand_as(places), places], dim=3).permute(0, 3, 1, 2)


def _flat(name: str) -> str:
    """timm's feature wrappers rename `stages.0` to `stages_0` or `model.stages.0`."""
    return "_" + name.replace(".", "_")
