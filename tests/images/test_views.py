import numpy as np
import pytest
import torch

from pdml.images.views import DAMAGES, JUNK, view_of


@pytest.mark.parametrize("size", [64, 70])
@pytest.mark.parametrize("spoil", DAMAGES + JUNK)
def test_each_kind_changes_the_image_and_keeps_its_shape(spoil, size):
    image = torch.rand(3, size, size)
    original = image.clone()
    for seed, severity in enumerate(np.linspace(0, 1, 20)):
        spoiled = spoil(image, float(severity), np.random.default_rng(seed))
        assert spoiled.shape == image.shape
        assert (spoiled - image).abs().mean() > 0.001
    assert torch.equal(image, original)


@pytest.mark.parametrize("view", ["damaged", "junk"])
def test_the_seed_alone_decides_a_view(view):
    image = torch.rand(3, 32, 32)
    first, again = (torch.stack([view_of(image, view, seed) for seed in range(30)]) for _ in "ab")
    assert torch.equal(first, again)
    assert len(first.unique(dim=0)) > 20
    assert 0 <= first.min() <= first.max() <= 1
