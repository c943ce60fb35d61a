"""The contrastive loss that trains the patch descriptors."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from pdml.network.matching import best_matches

SAMPLED, BEST, SCALE = 96, 32, 40


def patch_loss(descriptors: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """−log of the softmax mass on all of an image's positives, for descriptors (B, P, D).

    The logit of a pair is `SCALE` times the mean of the `BEST` highest cosines that `SAMPLED`
    random patches of one image find in the other. Any one positive may take all the mass, so a
    left flank need not resemble a right one. Images of one group are neither positives nor
    negatives for each other, or the head would learn their background.
    """
    count, patches, _ = descriptors.shape
    sampled = descriptors[:, torch.randperm(patches, device=descriptors.device)[:SAMPLED]]
    with torch.no_grad():  # only the winning pairs have a gradient, so they are found first
        queries = sampled.split(1 if sampled.is_cpu else count)  # to stay in a CPU's cache
        found = zip(
            *(best_matches(each.flatten(0, 1), descriptors) for each in queries), strict=True
        )
        cosines, partners = (
            torch.cat(each, 1).view(count, count, -1).transpose(0, 1) for each in found
        )
        best = cosines.topk(min(BEST, sampled.shape[1])).indices
        images = torch.arange(count, device=best.device)
        own = best + sampled.shape[1] * images[:, None, None]
        theirs = partners.gather(2, best) + patches * images[:, None]
    products = embedding(own, sampled.flatten(0, 1)) * embedding(theirs, descriptors.flatten(0, 1))
    logits = SCALE * products.sum(3).mean(2)
    is_allowed = groups[:, None] != groups
    is_match = is_allowed & (labels[:, None] == labels)
    everything, matches = (logits.where(mask, -1e4).logsumexp(1) for mask in (is_allowed, is_match))
    return ((everything - matches) * is_match.any(1)).sum() / is_match.any(1).sum().clamp_min(1)
