"""A network with its losses: L = Σ_l weight_l · Loss(e^l) + Loss(d̂)."""

import logging
import math
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from pdml.core.runtime import Runtime
from pdml.losses.pairs import Margin, MultiSimilarity
from pdml.losses.probabilistic import BaseLoss, ProbabilisticProxyLoss
from pdml.losses.proxy_anchor import ProxyAnchor
from pdml.losses.rectified import rectified_loss
from pdml.network.cut import BetweenBlocks, cut_backbone
from pdml.network.embeddings import Embeddings
from pdml.network.metric import cam_correlations, spread
from pdml.network.network import Network
from pdml.training.custom import CustomLoss
from pdml.training.moments import Moments
from pdml.training.recipe import Recipe

log = logging.getLogger(__name__)


class Objective(nn.Module):
    """From the trunk's output for this process's images, and all labels, to the batch's loss."""

    def __init__(self, network: Network, classes: int, params: Recipe, runtime: Runtime) -> None:
        super().__init__()
        loss, model = params.loss, params.model
        self.network, self.classes, self.runtime = network, classes, runtime
        self.dtype = runtime.dtype(params.train.precision)
        network.backbone.choose_attention(runtime.device, self.dtype)
        self.cut, self.patch_drop = cut_backbone(network.backbone), params.augment.patch_drop
        if self.patch_drop and not isinstance(self.cut, BetweenBlocks):
            log.info("augment.patch_drop has no effect: it needs a ViT with a trunk and a top")
        self.level_weights = loss.level_weights[-model.levels :]
        self.edge_momentum = model.edge_momentum
        has_proxies = loss.distance != "none" or not loss.needs_pairs
        bases = [_base_loss(params, classes) for _ in range(model.levels)]
        self.custom_losses = nn.ModuleList(base for base in bases if isinstance(base, CustomLoss))
        """The user's own loss for each level, which may have parameters to train."""
        losses = nn.ModuleList(
            ProbabilisticProxyLoss(
                classes,
                model.embedding_size,
                loss.distance,
                loss.omega,
                base=partial(base),  # as a submodule, it would be frozen along with the proxies
                draws=loss.draws,
                proxy_kappa=loss.proxy_kappa,
                image_kappa=model.kappa,
                logit_scale=loss.logit_scale,
                rescale=False,
            ).requires_grad_(has_proxies)
            for base in bases
        )
        self.losses = cast(list[ProbabilisticProxyLoss], losses)
        self.rectified: ProxyAnchor | Margin = Margin(**loss.margin.model_dump())
        if has_proxies and loss.base != "margin":
            anchor = loss.proxy_anchor
            self.rectified = ProxyAnchor(anchor.scale, anchor.positive, anchor.negative)

    def new_moments(self) -> Moments:
        return Moments(self.network, self.classes, self.runtime)

    def forward(self, hidden: Tensor, labels: Tensor, moments: Moments | None = None) -> Tensor:
        features = self.cut.features(self._with_patches_dropped(hidden), self.dtype)
        pooled = self.network.pool(features)
        if moments is not None:
            moments.add(pooled, self.runtime.own_part(labels))
        raw = self.runtime.gather(self.network.project(pooled))
        levels = zip(self.level_weights, self.losses, raw.unbind(1), strict=True)
        terms = [weight * loss.unchecked(level, labels) for weight, loss, level in levels]
        total = torch.stack(terms).sum()
        if len(features) > 1:
            batch = Embeddings.from_raw(raw, self._update_edges(features))
            proxies = [loss.proxies for loss in self.losses]
            metric = self.network.graph.metric()
            total = total + rectified_loss(self.rectified, metric, batch, labels, proxies)
        return total

    def _with_patches_dropped(self, hidden: Tensor) -> Tensor:
        """Each process draws for the whole batch, so any number of them drop the same patches."""
        if not self.patch_drop or not isinstance(self.cut, BetweenBlocks):
            return hidden
        patches = self.cut.patch_count(hidden)
        draws = torch.rand(len(hidden) * self.runtime.processes, patches, device=hidden.device)
        count = math.ceil((1 - self.patch_drop) * patches)
        return self.cut.keep_patches(hidden, self.runtime.own_part(draws).topk(count).indices)

    @torch.no_grad()
    def _update_edges(self, features: list[Tensor]) -> Tensor:
        """Move the edges toward the batch's CAM correlations, and return its spreads."""
        cams = self.network.cams(features)
        correlations = self.runtime.sum(cam_correlations(cams)) / self.runtime.processes
        self.network.graph.edges.lerp_(correlations, 1 - self.edge_momentum)
        return self.runtime.gather(torch.stack(list(map(spread, cams[1:])), dim=1))


def _base_loss(params: Recipe, classes: int) -> BaseLoss:
    loss = params.loss
    if loss.is_custom:
        return CustomLoss(loss.base, loss.arguments, classes, params.model.embedding_size)
    if loss.base == "margin":
        return Margin(**loss.margin.model_dump())
    if loss.base == "multi_similarity":
        return MultiSimilarity(**loss.multi_similarity.model_dump())
    anchor = loss.proxy_anchor
    return ProxyAnchor(anchor.scale, anchor.positive, anchor.level_negative)
