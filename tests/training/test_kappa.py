import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn.functional import normalize

from pdml.core.runtime import Runtime
from pdml.images.loading import Pixels, as_floats
from pdml.images.manifest import rows_of
from pdml.retrieval.task import Task
from pdml.training.fit import fit
from pdml.training.kappa import kappa_sample, margin_scores, solve_kappa
from tests.support import CONVOLUTIONAL


def test_the_weights_are_a_weighted_ridge_regression():
    plain, margins = torch.randn(50, 9) * torch.rand(9) + 3, torch.randn(50)
    shifts, drops = torch.randn(20, 9), torch.rand(20)
    kappa = solve_kappa([4, 3], plain, margins, shifts, drops, typical=100)
    x = torch.cat([kappa.standardised(plain), shifts / kappa.scale]).double()
    weights = np.r_[np.full(50, 1 / 50), np.full(20, 0.2 / 20)]
    ridge = Ridge(5, fit_intercept=False).fit(x, torch.cat([margins, -drops]), weights)
    np.testing.assert_allclose(kappa.weight, 0.4 * ridge.coef_, rtol=1e-4, atol=1e-7)
    assert kappa(plain.mean(0, keepdim=True)).item() == pytest.approx(100, rel=1e-4)


def test_kappa_falls_far_from_the_training_images_in_every_direction():
    plain = torch.randn(200, 41)
    kappa = solve_kappa([40], plain, plain[:, 0], -torch.rand(20, 41), torch.ones(20), 100)
    far = 4 * torch.randn(100, 41)
    far[:, -1] = 0
    assert kappa(far).max() < kappa(plain).quantile(0.1)


def test_margins_rank_images_by_how_much_nearer_their_own_class_lies():
    angles = torch.tensor([0, 0.1, 0.75, 1.3, 1.4, 3])  # the third has strayed; the last is alone
    points = torch.stack([angles.cos(), angles.sin()], dim=1)
    scores = margin_scores(7 * points, Task.leave_one_out([0, 0, 0, 1, 1, 2]))
    assert scores.argmin() == 2
    assert scores[5] == 0
    assert scores.sum().item() == pytest.approx(0, abs=1e-5)
    assert not margin_scores(points, Task.leave_one_out(range(6))).any()


@pytest.mark.parametrize(("classes", "size"), [(2, 3000), (100, 100), (3000, 3)])
def test_the_sample_is_bounded_and_its_images_have_matches(classes, size):
    labels = np.arange(classes * size) % classes
    names = np.random.default_rng(0).permutation(len(labels)).astype(str)
    sample = kappa_sample(pd.DataFrame({"label": labels, "sha256": names}))
    counts = pd.Series(labels[sample]).value_counts()
    assert len(set(sample)) == 2000
    assert len(counts) > 1
    assert (counts > 1).mean() > 0.99


@pytest.mark.parametrize("changes", [{}, CONVOLUTIONAL])
def test_a_fitted_kappa_is_lower_for_hidden_and_junk_images(birds, tiny, tmp_path, changes):
    network, _ = fit(birds, tiny(changes), Runtime(), tmp_path, tmp_path / "progress")
    pixels = Pixels.of(rows_of(birds, "test"), network.preprocessing)
    images = as_floats(pixels.read())
    hidden = images.clone()
    hidden[:, :, 8:56, 8:56] = 0
    junk = torch.stack([torch.zeros(3, 64, 64), torch.ones(3, 64, 64), torch.rand(3, 64, 64)])
    clear = network(images).kappa
    assert (network(hidden).kappa < clear).float().mean() >= 0.9
    black, white, noise = network(junk).kappa
    assert max(black, noise) < clear.quantile(0.1)
    assert white < clear.median()  # to random weights it is much like a pale sky


def test_without_it_kappa_is_the_top_levels_norm(birds, tiny, tmp_path):
    params = tiny({"model.learned_kappa": False, "train.epochs": 0})
    network, images = (
        fit(birds, params, Runtime(), tmp_path, tmp_path / "p")[0],
        torch.rand(2, 3, 64, 64),
    )
    raw = network.project(network.pool(network.backbone(images)))[:, -1]
    torch.testing.assert_close(network(images).kappa, raw.norm(dim=1))
    torch.testing.assert_close(network(images).vectors, normalize(raw))
