import numpy as np
import pytest

from pdml.training.sampler import epoch_batches, epoch_length


def epoch(sizes, batch_size, per_class):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    steps = epoch_length(labels, batch_size, per_class)
    return labels, epoch_batches(labels, steps, batch_size, per_class, rng)


@pytest.mark.parametrize("sizes", [[1, 2, 100], [1] * 50, [3, 3]])
@pytest.mark.parametrize("batch_size", [8, 512])
def test_balanced_batches_are_full_and_leave_no_class_out(sizes, batch_size):
    labels, batches = epoch(sizes, batch_size, 4)
    groups = labels[batches].reshape(-1, 4)
    assert batches.shape[1] == batch_size
    assert (groups == groups[:, :1]).all()
    turns = np.bincount(groups[:, 0], minlength=len(sizes))
    assert 1 <= turns.min() >= turns.max() - 1


def test_a_class_repeats_no_image_until_it_has_given_all():
    labels, batches = epoch([2, 100], 8, 4)
    large = batches[labels[batches] == 1]
    assert len(set(large)) == len(large)


@pytest.mark.parametrize("batch_size", [10, 500])
def test_shuffled_batches_hold_every_image(batch_size):
    _, batches = epoch([1, 2, 100], batch_size, None)
    assert set(batches.ravel()) == set(range(103))
