"""The model that users ship."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from pdml.core.files import read_json
from pdml.core.runtime import Runtime
from pdml.images.manifest import rows_of, write_table
from pdml.network.storage import load_network, save_network
from pdml.pipeline.split import split
from pdml.training.fit import fit
from pdml.training.refit import refit_network
from pdml.training.trainer import Trainer
from tests.support import CONVOLUTIONAL, PATCHES

RECIPES = {
    "photos": PATCHES | {"augment.crop_scale": 0.7, "train.blend": 0.8},
    "laptop": CONVOLUTIONAL | {"loss.base": "margin", "loss.distance": "none"},
    "frozen": {"model.levels": 1, "model.pooling": "native", "train.lr.backbone": 0},
    "custom": {"loss.base": "pytorch_metric_learning.losses.ArcFaceLoss"},
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_stored_model_is_refitted_and_resumes_exactly(birds, tiny, tmp_path, monkeypatch, name):
    params = tiny(RECIPES[name] | {"train.epochs": 1})
    network = fit(rows_of(birds, "train"), params, Runtime(), tmp_path, tmp_path / "progress")[0]
    save_network(network, tmp_path / "model")
    # The last class has a single image.
    rows = birds[birds["label"].ne(birds["label"].iloc[-1]) | ~birds["label"].duplicated()]

    def refit(progress):
        stored = load_network(tmp_path / "model")[0]
        return refit_network(stored, rows, params, 2, Runtime(), tmp_path, tmp_path / progress)

    expected, run_epoch = refit("whole"), Trainer.run_epoch

    def interrupted(trainer, epoch, *arguments):
        if epoch == 2:
            raise KeyboardInterrupt
        return run_epoch(trainer, epoch, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", interrupted)
        refit("resumed")
    torch.testing.assert_close(refit("resumed").state_dict(), expected.state_dict(), rtol=0, atol=0)
    before, after = network.state_dict(), expected.state_dict()
    moved = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert "projections" in moved
    assert ("backbone" in moved) == (name != "frozen")
    assert ("patch_head" in moved) == (name == "photos")


@pytest.mark.parametrize(
    ("changes", "has_own_split", "is_refitted"),
    [
        ({}, False, True),
        ({}, True, False),
        ({"refit.epochs": 0}, False, False),
        ({"train.epochs": 0}, False, False),
        ({"dataset.train_on_all": True}, False, False),
        ({"dataset.name": "toybirds"}, False, False),
    ],
)
def test_only_a_trained_model_on_a_drawn_split_of_a_users_data_is_refitted(
    birds, tiny, tmp_path, changes, has_own_split, is_refitted
):
    params = tiny({"dataset.name": "custom"} | changes)
    run = SimpleNamespace(params=params, images=lambda _: None, root=Path)
    files = {name: tmp_path / name for name in ("listing", "manifest", "audit")}
    columns = ["path", "label", "sha256", *(["split"] if has_own_split else [])]
    write_table(birds[columns], files["listing"])
    split(run, **files)
    assert params.is_refitted(read_json(files["audit"])) == is_refitted
