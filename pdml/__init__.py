"""Image retrieval that says how sure it is and why two images match.

The public names load on first use, so that importing one part of pdml does not import the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdml.core.errors import PdmlError as PdmlError
    from pdml.distributions.vmf import VonMisesFisher as VonMisesFisher
    from pdml.evaluation.metrics import retrieval_metrics as retrieval_metrics
    from pdml.gallery.gallery import load_gallery as load_gallery
    from pdml.gallery.parquet import rank as rank
    from pdml.losses.probabilistic import ProbabilisticProxyLoss as ProbabilisticProxyLoss
    from pdml.serving.model import load as load

_HOMES = {
    "PdmlError": "core.errors",
    "ProbabilisticProxyLoss": "losses.probabilistic",
    "VonMisesFisher": "distributions.vmf",
    "load": "serving.model",
    "load_gallery": "gallery.gallery",
    "rank": "gallery.parquet",
    "retrieval_metrics": "evaluation.metrics",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pdml' has no attribute {name!r}")
    return getattr(import_module(f"pdml.{_HOMES[name]}"), name)
