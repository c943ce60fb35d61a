"""The seven distances from an image to a proxy.

Each takes the images' unnormalised embeddings ν (B, M), the proxies' unit directions (C, M) and
their log concentrations, and gives (B, C) in float64. An isotropic proxy has one concentration,
(C,), and a non-isotropic one has (C, M).
"""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import normalize

from pdml.losses.bessel import log_normalizer, precise
from pdml.losses.nivmf import log_mean_density
from pdml.losses.vmf import VonMisesFisher, vmf_divergence


def cos(images: Tensor, proxies: Tensor, log_kappa: Tensor | None = None) -> Tensor:
    """−μ_p·μ_z."""
    return -precise(normalize(images) @ proxies.T)


def l2(images: Tensor, proxies: Tensor, log_kappa: Tensor) -> Tensor:
    """‖ν_p − ν_z‖²."""
    image, proxy, product = _products(images, proxies, log_kappa)
    return image + proxy - 2 * product


def el_vmf(images: Tensor, proxies: Tensor, log_kappa: Tensor) -> Tensor:
    """Expected likelihood: log C(‖ν_z + ν_p‖) − log C(κ_z) − log C(κ_p)."""
    image, proxy, product = _products(images, proxies, log_kappa)
    size = images.shape[1]
    joint = log_normalizer(image + proxy + 2 * product, size)
    return joint - log_normalizer(image, size) - log_normalizer(proxy, size)


def b_vmf(images: Tensor, proxies: Tensor, log_kappa: Tensor) -> Tensor:
    """Bhattacharyya: log C(‖ν_z + ν_p‖/2) − ½ log C(κ_z) − ½ log C(κ_p)."""
    image, proxy, product = _products(images, proxies, log_kappa)
    size = images.shape[1]
    joint = log_normalizer((image + proxy + 2 * product) / 4, size)
    return joint - (log_normalizer(image, size) + log_normalizer(proxy, size)) / 2


def kl_vmf(images: Tensor, proxies: Tensor, log_kappa: Tensor) -> Tensor:
    """KL(image ‖ proxy)."""
    kappa = precise(images).norm(dim=1, keepdim=True)
    return vmf_divergence(kappa, precise(log_kappa).exp(), -cos(images, proxies), images.shape[1])


def nivmf(images: Tensor, proxies: Tensor, log_kappa: Tensor) -> Tensor:
    """−log f_p(μ_z)."""
    return -log_mean_density(normalize(images)[None], proxies, log_kappa)


def el_nivmf(images: Tensor, proxies: Tensor, log_kappa: Tensor, draws: int) -> Tensor:
    """−log((1/N) Σ_i f_p(z_i)), with N draws z_i from the image's vMF."""
    points = VonMisesFisher(images, images.norm(dim=1), validate_args=False).rsample((draws,))
    return -log_mean_density(points, proxies, log_kappa)


def _products(images: Tensor, proxies: Tensor, log_kappa: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """‖ν_z‖² (B, 1), ‖ν_p‖² (C,) and ν_z·ν_p (B, C)."""
    kappa = precise(log_kappa).exp()
    image = precise(images).square().sum(1, keepdim=True)
    return image, kappa.square(), kappa * precise(images @ proxies.T)


DISTANCES: dict[str, Callable[..., Tensor]] = {
    distance.__name__: distance for distance in (el_nivmf, el_vmf, b_vmf, kl_vmf, nivmf, l2, cos)
}
