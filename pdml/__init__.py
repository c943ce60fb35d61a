"""Image retrieval that says how sure it is and why two images match.

The public names load on first use, so that importing one part of pdml does not import the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdml.core.errors import PdmlError as PdmlError
    from pdml.evaluation.metrics import retrieval_metrics as retrieval_metrics
    from pdml.gallery.export import backup as backup
    from pdml.gallery.export import export_labels as export_labels
    from pdml.gallery.export import export_onnx as export_onnx
    from pdml.gallery.index import index as index
    from pdml.gallery.index import reindex as reindex
    from pdml.gallery.loading import load_gallery as load_gallery
    from pdml.gallery.parquet import export_parquet as export_parquet
    from pdml.gallery.parquet import rank as rank
    from pdml.gallery.queries import calibrate as calibrate
    from pdml.gallery.queries import evaluate as evaluate
    from pdml.gallery.removals import remove as remove
    from pdml.losses.probabilistic import ProbabilisticProxyLoss as ProbabilisticProxyLoss
    from pdml.losses.vmf import VonMisesFisher as VonMisesFisher
    from pdml.model.model import load as load

_HOMES = {
    "PdmlError": "core.errors",
    "ProbabilisticProxyLoss": "losses.probabilistic",
    "VonMisesFisher": "losses.vmf",
    "backup": "gallery.export",
    "calibrate": "gallery.queries",
    "evaluate": "gallery.queries",
    "export_labels": "gallery.export",
    "export_onnx": "gallery.export",
    "export_parquet": "gallery.parquet",
    "index": "gallery.index",
    "load": "model.model",
    "load_gallery": "gallery.loading",
    "rank": "gallery.parquet",
    "reindex": "gallery.index",
    "remove": "gallery.removals",
    "retrieval_metrics": "evaluation.metrics",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pdml' has no attribute {name!r}")
    return getattr(import_module(f"pdml.{_HOMES[name]}"), name)
