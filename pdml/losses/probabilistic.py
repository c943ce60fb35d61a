"""EL-nivMF: an NCA loss over probabilistic proxies (Kirchhof et al., 2022)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pdml.core.errors import PdmlError
from pdml.core.linalg import unit
from pdml.losses.bessel import mean_cosine, precise, rounded
from pdml.losses.distances import DISTANCES
from pdml.losses.proxy_anchor import ProxyAnchor

BaseLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""A loss of unit embeddings (B, M), labels (B,) and unit proxies (C, M)."""


class ProbabilisticProxyLoss(nn.Module):
    """The cross-entropy of softmax(−d(p_c, z) / t) over the classes, plus ω times a base loss.

    Call it on unnormalised embeddings (B, M) and class numbers (B,), and give its parameters to
    the optimiser: they are the proxies, their concentrations and the temperature t.

    Args:
        distance: el_nivmf, el_vmf, b_vmf, kl_vmf, nivmf, l2 or cos; none is the base loss alone.
        omega: the weight ω of the base loss.
        base: a loss that shares the proxies' directions.
        draws: the Monte-Carlo draws for each image, for el_nivmf.
        proxy_kappa: the first concentration of a proxy.
        image_kappa: the typical first concentration of an image; M if not given.
        logit_scale: t starts where logits rise by this much per unit of cosine.
        rescale: multiply embeddings by the constant that brings the first training batch's mean
            norm to `image_kappa`. An untrained head's norms are far below M, where the draws
            are nearly uniform.
    """

    gain: Tensor

    def __init__(
        self,
        num_classes: int,
        embedding_size: int,
        distance: str = "el_nivmf",
        omega: float = 0.1,
        *,
        base: BaseLoss = ProxyAnchor(),  # noqa: B008
        draws: int = 5,
        proxy_kappa: float = 16.0,
        image_kappa: float | None = None,
        logit_scale: float = 8.0,
        rescale: bool = True,
    ) -> None:
        super().__init__()
        if distance not in (*DISTANCES, "none"):
            raise PdmlError(f"distance must be one of {', '.join(DISTANCES)} or none: {distance!r}")
        if num_classes < 1 or embedding_size < 2 or omega < 0 or draws < 1:
            raise PdmlError("expected num_classes ≥ 1, embedding_size ≥ 2, omega ≥ 0 and draws ≥ 1")
        self.distance = DISTANCES.get(distance)
        if distance == "el_nivmf":
            self.distance = partial(DISTANCES[distance], draws=draws)
        self.omega, self.base = omega, base
        self.image_kappa = image_kappa or float(embedding_size)
        self.register_buffer("gain", torch.tensor(0.0 if rescale else 1.0))

        self.proxies = nn.Parameter(normalize(torch.randn(num_classes, embedding_size)))
        self.log_kappa = self.log_temperature = None
        self.first_log_kappa = math.log(proxy_kappa)
        if distance not in ("cos", "none"):
            shape = self.proxies.shape if distance.endswith("nivmf") else (num_classes,)
            self.log_kappa = nn.Parameter(torch.full(shape, self.first_log_kappa))
        if distance != "none":
            slope = _first_slope(distance, embedding_size, self.image_kappa, proxy_kappa)
            self.log_temperature = nn.Parameter(torch.tensor(math.log(slope / logit_scale)))

    def forward(self, embeddings: Tensor, labels: Any) -> Tensor:
        """The loss, in at least float32. Labels may be a tensor, an array or a list."""
        (classes, size), labels = self.proxies.shape, _as_numbers(labels)
        if embeddings.shape != (*labels.shape, size) or labels.ndim != 1:
            shapes = f"{tuple(embeddings.shape)} and {tuple(labels.shape)}"
            raise PdmlError(f"expected embeddings (B, {size}) and labels (B,), not {shapes}")
        whole = labels.long()
        if len(wrong := labels[(whole < 0) | (whole >= classes) | (whole != labels)]):
            raise PdmlError(
                f"labels must be whole numbers from 0 to {classes - 1}, not {wrong[0].item()}"
            )
        return self.unchecked(embeddings, whole.to(embeddings.device))

    def unchecked(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """The loss for class numbers that are known to be valid. It never waits for the device."""
        dtype = torch.promote_types(self.proxies.dtype, torch.float32)
        with torch.autocast(embeddings.device.type, enabled=False):
            images, proxies = self._rescaled(embeddings.to(dtype)), unit(self.proxies.to(dtype))
            if self.distance is None or self.log_temperature is None:
                return self.base(normalize(images), labels, proxies)
            distances = self.distance(images, proxies, self.log_concentrations())
            logits = distances * -precise(-self.log_temperature).exp()
            loss = rounded(cross_entropy(logits, labels.to(logits.device)), images)
            if self.omega:
                loss = loss + self.omega * self.base(normalize(images), labels, proxies)
            return loss

    def log_concentrations(self) -> Tensor | None:
        """The proxies' log diag K (C, M), or log κ (C,) if isotropic, or None if they have neither.

        Moving all of a proxy's log K by ε moves its logit by about M ε. That direction would take
        nearly all of the gradient, and Adam would shake the logits and learn no shape. So only
        1/M of a common move of the parameter `log_kappa` counts.
        """
        if self.log_kappa is None:
            return None
        stored = self.log_kappa.to(torch.promote_types(self.log_kappa.dtype, torch.float32))
        if stored.ndim == 1:
            return stored
        common = stored.mean(1, keepdim=True) - self.first_log_kappa
        return stored + (1 / stored.shape[1] - 1) * common

    @torch.no_grad()
    def anisotropy(self) -> float:
        """The standard deviation of a proxy's log diag K, averaged over proxies. 0 is isotropic."""
        log_kappa = self.log_concentrations()
        return 0.0 if log_kappa is None or log_kappa.ndim == 1 else log_kappa.std(1).mean().item()

    def _rescaled(self, embeddings: Tensor) -> Tensor:
        """Multiply by the gain, which the first training batch fixes.

        Before that, each batch is brought to the mean norm `image_kappa` by a gain of its own.
        """
        wanted = (self.image_kappa / embeddings.detach().norm(dim=1).mean()).nan_to_num(0, 0)
        gain = torch.where(self.gain > 0, self.gain, wanted)
        if self.training and torch.is_grad_enabled():
            self.gain.copy_(gain.clamp_max(torch.finfo(self.gain.dtype).max))
        return embeddings * torch.where(gain > 0, gain, 1)


def _as_numbers(labels: Any) -> Tensor:
    try:
        numbers = labels if isinstance(labels, Tensor) else torch.tensor(np.array(labels))
        return numbers if numbers.is_floating_point() else numbers.long()
    except (TypeError, ValueError):
        raise PdmlError("labels must be class numbers from 0: number the classes first") from None


def _first_slope(distance: str, size: int, image_kappa: float, proxy_kappa: float) -> float:
    """How much a distance falls per unit of cosine, for a typical image and an untrained proxy."""
    if distance == "el_nivmf":
        return proxy_kappa * mean_cosine(torch.tensor(image_kappa), size).item()
    if distance == "nivmf":
        return proxy_kappa
    proxy = torch.eye(1, size)
    images = image_kappa * torch.cat([-proxy, proxy])
    far, near = DISTANCES[distance](images, proxy, torch.tensor([proxy_kappa]).log())
    return (far - near).item() / 2
