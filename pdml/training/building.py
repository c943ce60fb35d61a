"""The network that a recipe describes, before it is trained."""

from pathlib import Path

from pdml.core.errors import DownloadError
from pdml.network.architecture import Architecture
from pdml.network.network import Network
from pdml.network.pretrained import has_final_norm, hub_config, preprocessing_for
from pdml.training.recipe import Recipe


def pretrained_network(params: Recipe) -> Network:
    model, train = params.model, params.train
    weights = Path(model.weights) if model.weights else None
    hub = hub_config(model.backbone, weights)
    has_maps = model.pooling in ("avg", "avg_max")
    architecture = Architecture(
        model.backbone,
        tuple(model.stages[-model.levels :]),
        model.pooling,
        model.embedding_size,
        model.edges,
        train.frozen_stages if train.lr.backbone else None,
        model.learned_kappa,
        hub,
        final_norm=not has_maps or has_final_norm(model.backbone, hub, model.image_size),
    )
    preprocessing = preprocessing_for(model.backbone, model.image_size, model.test_crop, hub)
    try:
        network = Network(architecture, preprocessing, weights or True)
    except DownloadError as error:
        advice = (
            "Connect to the network, or fetch them elsewhere and set model.weights to the file."
        )
        raise DownloadError(f"{error}\n{advice}") from error
    network.backbone.require_whole_patches()
    return network
