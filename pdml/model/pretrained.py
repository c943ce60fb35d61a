"""The model that `--model pretrained` loads, which needs no training."""

import torch

from pdml.network.architecture import Architecture
from pdml.network.network import Network
from pdml.network.pretrained import preprocessing_for

BACKBONE, SIZE, FEATURES = "vit_small_patch14_reg4_dinov2.lvd142m", 196, 384


def pretrained_network() -> Network:
    """The backbone of `photos`, with one level that holds its own features as they are."""
    architecture = Architecture(BACKBONE, (-1,), "native", FEATURES, edges=1, frozen_stages=None)
    with torch.random.fork_rng(devices=[]):
        network = Network(architecture, preprocessing_for(BACKBONE, SIZE, None), weights=True)
    torch.nn.init.eye_(network.projections[0].weight)
    return network
