"""A backbone cut in two: a frozen trunk, whose output never changes, and the top that reads it."""

import copy
import logging

import torch
from torch import Tensor, nn

from pdml.core.errors import PdmlError
from pdml.core.runtime import autocast, fast_layout
from pdml.network.backbone import Backbone
from pdml.network.vit import run_blocks, select_patches

log = logging.getLogger(__name__)


class Cut:
    """`top(trunk(images))` is `backbone(images)`. In this base class the trunk is empty."""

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
        """Where the cut is, which tells this trunk from others with the same weights."""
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
        return self.backbone.tokens(images, [self.stage])[0]

    def top(self, hidden: Tensor) -> list[Tensor]:
        backbone, vit, keep = self.backbone, self.backbone.vit, None
        if hidden.shape[2] > vit.embed_dim:
            hidden, keep = hidden[..., :-1], hidden[:, vit.num_prefix_tokens :, -1].long()
        outputs = run_blocks(vit, hidden, backbone.levels, backbone.grid_side, keep, self.stage)
        return [backbone.token_map(tokens) for tokens in outputs]

    def patch_count(self, hidden: Tensor) -> int:
        return hidden.shape[1] - self.backbone.vit.num_prefix_tokens

    def keep_patches(self, hidden: Tensor, patches: Tensor) -> Tensor:
        """The prefix tokens, and each image's patches with the numbers (B, n).

        A rotary position embedding needs those numbers in `top`, so they follow as a last channel.
        """
        vit = self.backbone.vit
        tokens = select_patches(vit, hidden, patches)
        if getattr(vit, "rope", None) is None:
            return tokens
        numbers = nn.functional.pad(patches, (vit.num_prefix_tokens, 0))
        return torch.cat([tokens, numbers[:, :, None].float()], dim=2)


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
    """Turn off the frozen stages' gradients. Return their modules, to be kept in eval mode."""
    if backbone.architecture.frozen_stages is None:
        return [backbone.requires_grad_(False)]
    if not (count := frozen_count(backbone)):
        return []
    for tensor in backbone.state_through(count - 1):
        tensor.requires_grad_(False)
    return backbone.modules_through(count - 1)


def _without(net: nn.Module, skipped: list[nn.Module]) -> nn.Module:
    """A view of `net` that shares all of its modules, with `skipped` replaced by identities."""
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
