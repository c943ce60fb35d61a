import os

import numpy as np
import pytest
import torch

from pdml import PdmlError
from pdml.core.runtime import Runtime
from pdml.images.loading import Pixels, as_floats
from pdml.network.cache import TensorCache
from pdml.network.cut import cut_backbone
from pdml.network.inference import embed, embed_rows, pooled_features, untrained_backbone
from pdml.network.trunk import Trunk
from pdml.training.building import pretrained_network
from tests.support import CONVOLUTIONAL, PHOTOS, random_network

FILE_GB = (17 * 64 * 2 + 128) / 1e9


@pytest.fixture
def network():
    return random_network(**PHOTOS)


@pytest.fixture
def read(network, tmp_path):
    """Gives the trunk's output for some rows, and how many images the trunk was run on."""

    def read(rows, view="plain", cache_gb=1):
        trunk, seen = Trunk(cut_backbone(network.backbone), Runtime(), tmp_path, cache_gb), []
        stem = network.backbone.net.patch_embed
        with stem.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0])):
            return torch.cat([hidden for _, hidden in trunk.in_order(rows, "", view)]), len(seen)

    return read


def test_the_trunk_runs_once_for_each_content_and_view(read, birds):
    first, count = read(birds[:5])
    again, more = read(birds[:7][::-1])
    assert (count, more) == (5, 2)
    assert torch.equal(again.flip(0)[:5], first)
    assert read(birds[:7].assign(path="moved.jpg"))[1] == 0
    boxed = birds[:5].assign(x_1=0, y_1=0, x_2=30, y_2=30)
    for output, count in [read(boxed), read(birds[:5], "mirrored"), read(birds[:5], "damaged")]:
        assert count == 5
        assert not torch.equal(output, first)


def test_only_the_trunks_own_weights_start_a_new_cache(read, network, birds):
    net = network.backbone.net
    read(birds[:3])
    net.blocks[4].mlp.fc1.weight.add_(0.1)
    assert read(birds[:3])[1] == 0
    for weight in (net.blocks[3].mlp.fc1.weight, net.pos_embed):
        weight.add_(0.1)
        assert read(birds[:3])[1] == 3


@pytest.mark.parametrize("view", ["plain", "damaged"])
def test_the_bound_changes_the_work_and_not_the_result(read, birds, tmp_path, view):
    expected, _ = read(birds[:8], view, cache_gb=0)
    assert not list(tmp_path.iterdir())
    for runs in (8, 5):
        output, count = read(birds[:8], view, cache_gb=3.5 * FILE_GB)
        torch.testing.assert_close(output, expected, rtol=1e-3, atol=1e-5)
        assert count == runs
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.npy")) / 1e9 <= 3.5 * FILE_GB


def test_an_interrupted_pass_keeps_what_it_had_and_a_torn_file_is_made_again(
    read, network, birds, tmp_path
):
    trunk = Trunk(cut_backbone(network.backbone), Runtime(), tmp_path, 1)
    next(trunk.in_order(birds[:40], ""))
    expected, count = read(birds[:40])
    assert count == 32
    for path, length in zip(tmp_path.rglob("*.npy"), [0, 50, 500], strict=False):
        path.write_bytes(path.read_bytes()[:length])
    output, count = read(birds[:40])
    assert count == 3
    torch.testing.assert_close(output, expected, rtol=1e-3, atol=1e-5)


def test_a_full_cache_gives_up_idle_folders_oldest_first(tmp_path):
    tensor, limit = torch.ones(436, dtype=torch.float16), 2500  # two files of 1,000 bytes fit
    for time, name in [(2, "recent"), (1, "old")]:
        TensorCache(tmp_path, name, limit).write("key", tensor)
        os.utime(tmp_path / name, (time, time))
    cache = TensorCache(tmp_path, "new", limit)
    cache.write("key", tensor)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "recent"]
    assert torch.equal(cache.read("key"), tensor)
    for name in ("newer", "newest"):  # these find only one idle folder between them
        TensorCache(tmp_path, name, limit).write("key", tensor)
    assert sorted(path.parent.name for path in tmp_path.rglob("*.npy")) == ["new", "newer"]
    assert np.load(tmp_path / "new/key.npy").dtype == np.float16


def test_embeddings_from_the_cache_are_the_models_own(network, birds, tmp_path):
    cached = embed_rows(
        network, Trunk(cut_backbone(network.backbone), Runtime(), tmp_path, 1), birds
    )
    direct = embed(network, Pixels.of(birds, network.preprocessing), Runtime())
    torch.testing.assert_close(cached.tensors(), direct.tensors(), rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("changes", [{}, CONVOLUTIONAL])
def test_the_untrained_baseline_shares_the_trunk(tiny, birds, tmp_path, changes):
    params, rows = tiny(changes), birds[:4]
    network = pretrained_network(params)
    embed_rows(network, Trunk(cut_backbone(network.backbone), Runtime(), tmp_path, 1), rows)
    backbone = untrained_backbone(network, params.model.weights)
    trunk = Trunk(cut_backbone(backbone), Runtime(), tmp_path, 1)
    images = as_floats(Pixels.of(rows[:4], network.preprocessing).read())
    torch.testing.assert_close(
        pooled_features(trunk, rows.assign(path="missing.jpg")),
        backbone(images)[0].flatten(1),
        rtol=1e-2,
        atol=2e-3,
    )


def test_values_past_16_bits_are_refused(read, network, birds):
    network.backbone.net.pos_embed.fill_(1e6)
    with pytest.raises(PdmlError, match="16 bits"):
        read(birds[:1])
