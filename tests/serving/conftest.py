import shutil
from pathlib import Path

import pytest
import torch

import pdml
from pdml.confidence.calibration import signals
from pdml.models.storage import save_network
from pdml.retrieval.search import Neighbours
from tests.support import random_network


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """An untrained model whose confidence is sigmoid(1) with labels and a half without."""
    torch.manual_seed(0)
    one = torch.ones(1)
    found = Neighbours(one[None], torch.tensor([[0]]))
    zeros = dict.fromkeys(signals(one, found, None) | signals(one, found, torch.tensor([0])), 0)
    confidence = {"unlabelled": zeros | {"bias": 0}, "labelled": zeros | {"bias": 1}}
    folder = tmp_path_factory.mktemp("served") / "model"
    save_network(random_network(), folder, confidence=confidence)
    return pdml.load(folder, "cpu")


@pytest.fixture
def photos(birds, tmp_path):
    """Folders `a` and `b` with six images each."""
    for name, path in zip("ab", birds.drop_duplicates("label")["path"], strict=False):
        shutil.copytree(Path(path).parent, tmp_path / "photos" / name)
    return tmp_path / "photos"
