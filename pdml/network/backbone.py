"""A pretrained network that gives a feature map for each level."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from timm.layers import PatchEmbed
from torch import Tensor, nn

from pdml.core.errors import PdmlError
from pdml.core.runtime import fast_layout
from pdml.images.transforms import Preprocessing
from pdml.network.architecture import Architecture
from pdml.network.pretrained import build_net, stage_numbers
from pdml.network.vit import VITS, input_tokens, run_blocks, select_patches

_FEW_PATCHES = 400  # beyond this, the memory that fused attention saves matters more


class Backbone(nn.Module):
    """From images in [0, 1] (B, 3, H, W) to a list of feature maps (B, C, h, w).

    With `token_avg` pooling, each position of a map holds the class token and then that position's
    patch token. With `native` pooling, the network's own pooled features come as one 1×1 map.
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
        self.net, self.stage_names = build_net(
            name, architecture.hub, maps, size, weights, architecture.final_norm
        )
        if pooling == "token_avg" and not self.vit:
            raise PdmlError(
                f"model.pooling token_avg needs a plain ViT, and {name} is not one: choose avg, "
                "avg_max or native"
            )
        stem = self.vit.patch_embed if self.patch_size else None
        if stem and stem.strict_img_size and stem.img_size != (size, size):
            self.vit.set_input_size((size, size))  # A user's own ViT may not declare a fixed size.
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
        return model if isinstance(model, VITS) else None

    @property
    def patch_size(self) -> int | None:
        """A patch's side in pixels, or None unless this is a ViT that reads the pixels directly."""
        stem = self.vit.patch_embed if self.vit else None
        return stem.patch_size[0] if isinstance(stem, PatchEmbed) else None

    @property
    def has_class_token(self) -> bool:
        return self.vit is not None and self.vit.cls_token is not None

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.architecture.pooling != "token_avg":
            return self.as_maps(self.net(self.standardised(images)))
        return [self.token_map(tokens) for tokens in self.tokens(images, self.levels)]

    def choose_attention(self, device: torch.device, dtype: torch.dtype) -> None:
        """Turn off a ViT's fused attention where plain matrix products are faster.

        In bfloat16 on a CPU, the fused kernel takes twice as long, or more with gradients.
        """
        is_slow = device.type == "cpu" and dtype == torch.bfloat16
        if is_slow and self.patch_size and self.grid_side**2 <= _FEW_PATCHES:
            for module in self.vit.modules():
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False

    def tokens(self, images: Tensor, stages: Sequence[int]) -> list[Tensor]:
        """A ViT's tokens (B, prefix + patches, C) after each of the blocks `stages`."""
        has_prefix = self.vit.num_prefix_tokens > 0
        outputs = self.vit.forward_intermediates(
            self.standardised(images),
            list(stages),
            return_prefix_tokens=has_prefix,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return [torch.cat(each[::-1], dim=1) if has_prefix else each for each in outputs]

    def token_map(self, tokens: Tensor) -> Tensor:
        """A level's feature map from a ViT's tokens. If patches were dropped, it has one row.

        Where there is no class token, as in SigLIP, the ViT's own pooling takes its place.
        """
        vit, pooling = self.vit, self.architecture.pooling
        if pooling == "native":
            return vit.forward_head(vit.norm(tokens))[:, :, None, None]
        tokens = self._normalised(tokens)
        patches, side = tokens[:, vit.num_prefix_tokens :], self.grid_side
        if pooling == "token_avg":
            summary = tokens[:, 0] if self.has_class_token else vit.pool(tokens, "avg")
            patches = torch.cat([summary[:, None].expand_as(patches), patches], dim=2)
        rows = side if patches.shape[1] == side * side else 1
        return patches.unflatten(1, (rows, -1)).permute(0, 3, 1, 2)

    @property
    def grid_side(self) -> int:
        """The number of a ViT's patches along a side of an image."""
        return self.vit.patch_embed.dynamic_feat_size((self.preprocessing.size,) * 2)[0]

    def patch_tokens(self, images: Tensor, keep: Tensor, stages: Sequence[int]) -> Tensor:
        """A ViT's normalised patch tokens after each stage, side by side, (B, P, len(stages)·C).

        Args:
            images: in [0, 1], (B, 3, S, S), where S is any multiple of `patch_size`.
            keep: the numbers (B, P) of the only patches that the blocks see, counted row by row.
            stages: block numbers in increasing order. Negative ones count from the end.
        """
        vit, side = self.vit, images.shape[-1] // self.vit.patch_embed.patch_size[0]
        tokens = select_patches(vit, input_tokens(vit, self.standardised(images)), keep)
        outputs = run_blocks(vit, tokens, stage_numbers(stages, len(self.stage_names)), side, keep)
        return torch.cat([self._normalised(x[:, vit.num_prefix_tokens :]) for x in outputs], dim=2)

    def _normalised(self, tokens: Tensor) -> Tensor:
        """Apply a ViT's final norm, which timm calls `fc_norm` if the ViT averages its patches."""
        is_late = self.architecture.final_norm and isinstance(self.vit.norm, nn.Identity)
        return (self.vit.fc_norm if is_late else self.vit.norm)(tokens)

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

        If timm has removed the stage because no level reads it, these are all the modules.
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


def _flat(name: str) -> str:
    """timm's feature wrappers rename `stages.0` to `stages_0` or `model.stages.0`."""
    return "_" + name.replace(".", "_")
