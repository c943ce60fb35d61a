"""Running a vision transformer's blocks on some of its patches, without changing the module."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from timm.models import Eva, VisionTransformer
from torch import Tensor

VITS = (VisionTransformer, Eva)
"""timm builds DINOv2, CLIP and SigLIP from the first class, EVA-02 and DINOv3 from the second."""


def input_tokens(vit: Any, images: Tensor) -> Tensor:
    """What the first block reads (B, prefix + patches, C), for standardised images of any size."""
    grid = vit.patch_embed.norm(vit.patch_embed.proj(images).permute(0, 2, 3, 1).contiguous())
    any_size = copy.copy(vit)
    any_size.dynamic_img_size = True  # timm then resamples the position embedding to the grid.
    tokens = any_size._pos_embed(grid)
    return vit.norm_pre(tokens[0] if isinstance(vit, Eva) else tokens)


def select_patches(vit: Any, tokens: Tensor, keep: Tensor) -> Tensor:
    """The prefix tokens, followed by each image's patches with the numbers `keep` (B, P)."""
    prefix, patches = tokens.tensor_split([vit.num_prefix_tokens], dim=1)
    return torch.cat([prefix, patches.take_along_dim(keep[:, :, None], dim=1)], dim=1)


def run_blocks(
    vit: Any, tokens: Tensor, stages: Sequence[int], side: int, keep: Tensor | None, done: int = -1
) -> list[Tensor]:
    """The tokens after each of the blocks `stages`, from the tokens after the block `done`.

    Args:
        side: the number of patches along a side of the whole image.
        keep: the numbers (B, P) of the patches among the tokens, or None for all in order.
    """
    rotations, outputs = _rotations(vit, side, keep), {done: tokens}
    for stage in range(done + 1, max(stages) + 1):
        block = vit.blocks[stage]
        tokens = block(tokens) if rotations is None else block(tokens, rope=rotations[stage])
        if stage in stages:
            outputs[stage] = tokens
    return [outputs[stage] for stage in stages]


def _rotations(vit: Any, side: int, keep: Tensor | None) -> Tensor | None:
    """The rotary position embedding of the kept patches, (blocks, B, heads, P, D), if there is one.

    B and heads may be 1. Unlike an added position embedding, every block needs it.
    """
    if (rope := getattr(vit, "rope", None)) is None:
        return None
    if (built_for := getattr(rope, "feat_shape", None)) and tuple(built_for) != (side, side):
        rope = copy.deepcopy(rope)
        rope.update_feat_shape((side, side))
    table = rope.get_embed(shape=(side, side))
    table = table[:, None] if vit.rope_mixed else table[None, None, None]
    if keep is not None:
        table = table.take_along_dim(keep[None, :, None, :, None], dim=3)
    return table.expand(len(vit.blocks), -1, -1, -1, -1)
