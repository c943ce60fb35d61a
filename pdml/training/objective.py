"""A network with its losses: L = Σ_l weight_l · Loss(e^l) + Loss(d̂)."""

from typing import cast

import torch
from torch import Tensor, nn

from pdml.losses.pairs import Margin, MultiSimilarity
from pdml.losses.probabilistic import BaseLoss, ProbabilisticProxyLoss
from pdml.losses.proxy_anchor import ProxyAnchor
from pdml.losses.rectified import rectified_loss
from pdml.models.embeddings import Embeddings
from pdml.models.metric import cam_correlations, spread
from pdml.models.network import Network
from pdml.params import Params
from pdml.runtime import Runtime
from pdml.training.moments import Moments


class Objective(nn.Module):
    """From this process's inputs and the whole batch's labels to the whole batch's loss."""

    def __init__(self, network: Network, classes: int, params: Params, runtime: Runtime) -> None:
        super().__init__()
        loss, model = params.loss, params.model
        self.network, self.classes, self.runtime = network, classes, runtime
        self.dtype = runtime.dtype(params.train.precision)
        self.level_weights = loss.level_weights[-model.levels :]
        self.edge_momentum = model.edge_momentum
        has_proxies = loss.distance != "none" or not loss.needs_pairs
        losses = nn.ModuleList(
            ProbabilisticProxyLoss(
                classes,
                model.embedding_size,
                loss.distance,
                loss.omega,
                base=_base_loss(params),
                draws=loss.draws,
                proxy_kappa=loss.proxy_kappa,
                image_kappa=model.kappa,
                logit_scale=loss.logit_scale,
                rescale=False,
            ).requires_grad_(has_proxies)
            for _ in range(model.levels)
        )
        self.losses = cast(list[ProbabilisticProxyLoss], losses)
        self.rectified: ProxyAnchor | Margin = Margin(**loss.margin.model_dump())
        if has_proxies and loss.base != "margin":
            anchor = loss.proxy_anchor
            self.rectified = ProxyAnchor(anchor.scale, anchor.positive, anchor.negative)

    def new_moments(self) -> Moments:
        return Moments(self.network, self.classes, self.runtime)

    def features(self, inputs: Tensor) -> list[Tensor]:
        """The network's feature maps, computed in training's precision."""
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network.features(inputs)

    def forward(self, inputs: Tensor, labels: Tensor, moments: Moments | None = None) -> Tensor:
        features = self.features(inputs)
        if moments is not None:
            moments.add(features, labels.chunk(self.runtime.processes)[self.runtime.rank])
        raw = self.runtime.gather(self.network.project(features))
        levels = zip(self.level_weights, self.losses, raw.unbind(1), strict=True)
        total = torch.stack([weight * loss(level, labels) for weight, loss, level in levels]).sum()
        if len(features) > 1:
            batch = Embeddings.from_raw(raw, self._observe(features))
            proxies = [loss.proxies for loss in self.losses]
            metric = self.network.graph.metric()
            total = total + rectified_loss(self.rectified, metric, batch, labels, proxies)
        return total

    @torch.no_grad()
    def _observe(self, features: list[Tensor]) -> Tensor:
        """Move the edges toward the batch's CAM correlations, and give the batch's spreads."""
        cams = self.network.cams(features)
        seen = self.runtime.sum(cam_correlations(cams)) / self.runtime.processes
        self.network.graph.edges.lerp_(seen, 1 - self.edge_momentum)
        return self.runtime.gather(torch.stack(list(map(spread, cams[1:])), dim=1))


def _base_loss(params: Params) -> BaseLoss:
    loss = params.loss
    if loss.base == "margin":
        return Margin(**loss.margin.model_dump())
    if loss.base == "multi_similarity":
        return MultiSimilarity(**loss.multi_similarity.model_dump())
    anchor = loss.proxy_anchor
    return ProxyAnchor(anchor.scale, anchor.positive, anchor.level_negative)
