"""The settings from which a network is rebuilt before its stored weights are loaded."""

from dataclasses import dataclass
from typing import Literal

from pdml.network.pretrained import HubConfig

Pooling = Literal["avg", "avg_max", "token_avg", "native"]


@dataclass(frozen=True)
class Architecture:
    """A field's default applies to stored models whose format lacks that field."""

    backbone: str
    stages: tuple[int, ...]
    """The backbone's stage for each level, lowest first."""
    pooling: Pooling
    embedding_size: int
    edges: int
    frozen_stages: int | None = 0
    """The stages [:frozen_stages] never train. None freezes the whole backbone."""
    learned_kappa: bool = False
    """Whether κ is the top level's norm times a learned factor, or the plain norm."""
    hub: HubConfig | None = None
    final_norm: bool = False
    """Whether features also pass through a final norm that timm's feature maps leave out."""
