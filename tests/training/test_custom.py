import pytest
import torch

from pdml import PdmlError
from pdml.core.runtime import Runtime
from pdml.training.custom import CustomLoss
from pdml.training.fit import fit

LIBRARY = "pytorch_metric_learning.losses"


@pytest.mark.parametrize("distance", ["none", "el_nivmf"])
def test_a_librarys_loss_gets_its_arguments_and_its_parameters_train(
    tiny, birds, tmp_path, distance
):
    changes = {"loss.base": f"{LIBRARY}.ArcFaceLoss", "loss.arguments": {"scale": 8}}
    weights = []
    for epochs in (0, 1):
        params = tiny(changes | {"loss.distance": distance, "train.epochs": epochs})
        fit(birds, params, Runtime(), tmp_path, progress := tmp_path / f"{epochs}.pt")
        weights.append(torch.load(progress)["trainer"]["objective"]["custom_losses.2.loss.W"])
    assert weights[0].shape == (16, birds.query("split == 'train'")["label"].nunique())
    assert (weights[0] - weights[1]).abs().max() > 1e-4


def test_only_the_sizes_that_a_class_takes_are_given():
    assert CustomLoss(f"{LIBRARY}.TripletMarginLoss", {"margin": 0.3}, 5, 8).loss.margin == 0.3
    assert CustomLoss(f"{LIBRARY}.ProxyAnchorLoss", {}, 5, 8).loss.proxies.shape == (5, 8)


@pytest.mark.parametrize(
    ("path", "arguments", "message"),
    [
        ("custom.nowhere.Pull", {}, "cannot import custom.nowhere.Pull"),
        ("math.sqrt", {}, "not a class"),
        (f"{LIBRARY}.TripletMarginLoss", {"margins": 1}, "loss.arguments do not suit"),
        ("torch.nn.CosineSimilarity", {}, "must return one number"),
    ],
)
def test_a_wrong_loss_is_named(path, arguments, message):
    with pytest.raises(PdmlError, match=message):
        CustomLoss(path, arguments, 5, 8)(torch.ones(8, 8), torch.arange(8), None)
