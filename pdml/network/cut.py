"""A backbone cut in two: a frozen trunk, whose output never changes, and the top that reads it."""

import copy
import logging

import torch
from torch import Tensor, nn

from pdml.core.errors import PdmlError
from pdml.core.runtime import autocast, fast_layout
from pdml.network.backbone import Backbone, with_class_token

log = logging.getLogger(__name__)


class Cut:
    """`top(trunk(images))` is `backbone(images)`. This one cuts before the first layer."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def trunk(self, images: Tensor) -> Tensor:
        return images

    def top(self, hidden: Tensor) -> list[Tensor]:
        return self.backbone(hidden)

    def features(self, hidden: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """The top's feature maps in float32, computed in `dtype`."""
        with autocast(hidden.device, dtype):
            return [features.float() for features in self.top(hidden)]

    def trunk_state(self) -> list[Tensor]:
        """The weights that decide the trunk's output. An empty trunk has none."""
        return []

    def describe(self) -> str:
        """What, beside its weights, tells this trunk from another of the same network."""
        return "empty"


class AtTheEnd(Cut):
    """An empty top: the trunk gives the only level's feature map."""

    def trunk(self, images: Tensor) -> Tensor:
        return self.backbone(images)[0]

    def top(self, hidden: Tensor) -> list[Tensor]:
        return [hidden]

    def trunk_state(self) -> list[Tensor]:
        return list(self.backbone.state_dict().values())

    def describe(self) -> str:
        return f"{self.backbone.architecture.pooling} pooling of stage {self.backbone.levels[0]}"


class _AfterStage(Cut):
    """For a network whose modules run one after another, as most convolutional ones do."""

    def __init__(self, backbone: Backbone, stage: int) -> None:
        super().__init__(backbone)
        self.stage = stage

    def trunk(self, images: Tensor) -> Tensor:
        return nn.Sequential(*self.backbone.modules_through(self.stage))(
            self.backbone.standardised(images)
        )

    def top(self, hidden: Tensor) -> list[Tensor]:
        """The network's own forward pass, with the trunk's modules doing nothing."""
        if hidden.ndim == 4 and getattr(self.backbone.net, "output_fmt", None) != "NHWC":
            hidden = hidden.contiguous(memory_format=fast_layout(hidden.device))
        rest = _without(self.backbone.net, self.backbone.modules_through(self.stage))
        return self.backbone.as_maps(rest(hidden))

    def trunk_state(self) -> list[Tensor]:
        return list(self.backbone.state_through(self.stage))

    def describe(self) -> str:
        return f"through stage {self.stage}"


class BetweenBlocks(_AfterStage):
    """For a ViT. The trunk gives tokens (B, prefix + patches, C), and the top takes any subset."""

    def trunk(self, images: Tensor) -> Tensor:
        [tokens] = self.backbone.vit.forward_intermediates(
            self.backbone.standardised(images),
            [self.stage],
            return_prefix_tokens=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return torch.cat(tokens[::-1], dim=1) if self.backbone.vit.num_prefix_tokens else tokens

    def top(self, hidden: Tensor) -> list[Tensor]:
        levels, maps = self.backbone.levels, []
        for stage in range(self.stage, levels[-1] + 1):
            if stage > self.stage:
                hidden = self.backbone.vit.blocks[stage](hidden)
            if stage in levels:
                maps.append(self._as_map(hidden))
        return maps

    def patch_count(self, hidden: Tensor) -> int:
        return hidden.shape[1] - self.backbone.vit.num_prefix_tokens

    def keep_patches(self, hidden: Tensor, patches: Tensor) -> Tensor:
        """The prefix tokens, and each image's patches with the numbers (B, n)."""
        prefix, tokens = hidden.tensor_split([self.backbone.vit.num_prefix_tokens], dim=1)
        return torch.cat([prefix, tokens.take_along_dim(patches[:, :, None], dim=1)], dim=1)

    def _as_map(self, tokens: Tensor) -> Tensor:
        """The patches on their grid or, once some are dropped, in one row."""
        vit, pooling = self.backbone.vit, self.backbone.architecture.pooling
        if pooling in ("token_avg", "native"):
            tokens = vit.norm(tokens)
        if pooling == "native":
            return vit.forward_head(tokens)[:, :, None, None]
        prefix, patches = tokens.tensor_split([vit.num_prefix_tokens], dim=1)
        height, width = vit.patch_embed.dynamic_feat_size((self.backbone.preprocessing.size,) * 2)
        patches = patches.mT.unflatten(2, (height if patches.shape[1] == height * width else 1, -1))
        return with_class_token(patches, prefix) if pooling == "token_avg" else patches


def cut_backbone(backbone: Backbone) -> Cut:
    """Cut after the frozen stages, or at the lowest level if that comes first.

    A network whose stages do not follow one from another, such as HRNet, has an empty trunk.
    """
    if backbone.architecture.frozen_stages is None and len(backbone.levels) == 1:
        return AtTheEnd(backbone)
    stage = min(frozen_count(backbone) - 1, backbone.levels[0])
    if stage < 0:
        return Cut(backbone)
    cut = (BetweenBlocks if backbone.vit else _AfterStage)(backbone, stage)
    if _gives_the_backbones_features(cut):
        return cut
    log.info(
        "%s cannot be cut between its stages, so it is run whole", backbone.architecture.backbone
    )
    return Cut(backbone)


def frozen_count(backbone: Backbone) -> int:
    """How many of the backbone's first stages never train."""
    count, frozen = len(backbone.stage_names), backbone.architecture.frozen_stages
    if frozen is not None and abs(frozen) > count:
        raise PdmlError(f"train.frozen_stages is {frozen}, and this backbone has {count} stages")
    return len(backbone.stage_names[:frozen])


def freeze(backbone: Backbone) -> list[nn.Module]:
    """Stop the gradient of the frozen stages, and give their modules, which must stay in eval."""
    if backbone.architecture.frozen_stages is None:
        return [backbone.requires_grad_(False)]
    if not (count := frozen_count(backbone)):
        return []
    for tensor in backbone.state_through(count - 1):
        tensor.requires_grad_(False)
    return backbone.modules_through(count - 1)


def _without(net: nn.Module, skipped: list[nn.Module]) -> nn.Module:
    """A view of `net` that shares all of its modules, but passes its input through `skipped`."""
    if net in skipped:
        return nn.Identity()
    if not any(module in skipped for module in net.modules()):
        return net
    view = copy.copy(net)
    view._modules = {name: _without(child, skipped) for name, child in net.named_children()}
    return view


@torch.no_grad()
def _gives_the_backbones_features(cut: Cut) -> bool:
    backbone, size = cut.backbone.eval(), cut.backbone.preprocessing.size
    image = torch.rand(1, 3, size, size, generator=torch.Generator()).to(backbone.mean.device)
    try:
        torch.testing.assert_close(cut.top(cut.trunk(image)), backbone(image), atol=1e-3, rtol=1e-3)
    except Exception:  # a module that needs more than the last one's output may raise anything
        return False
    return True
