"""Which images make up each batch of an epoch. Every batch is full, however small the data."""

import math

import numpy as np


def epoch_length(labels: np.ndarray, batch_size: int, per_class: int | None) -> int:
    """The steps that it takes to draw as many images as there are, and to visit every class."""
    needed = max(len(labels), len(np.unique(labels)) * (per_class or 1))
    return math.ceil(needed / batch_size)


def epoch_batches(
    labels: np.ndarray, steps: int, batch_size: int, per_class: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Row numbers, (steps, batch_size), for labels that count from 0.

    With `per_class`, each class in turn gives that many images. A smaller class repeats its
    images, which are augmented differently and so still make a positive pair.
    """
    total = steps * batch_size
    if per_class is None:
        return _shuffled_cycles(len(labels), total, rng).reshape(steps, batch_size)
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    turns = _shuffled_cycles(len(members), math.ceil(total / per_class), rng)
    draws = [
        rows[_shuffled_cycles(len(rows), count * per_class, rng)]
        for rows, count in zip(members, np.bincount(turns, minlength=len(members)), strict=True)
    ]
    batches = np.empty((len(turns), per_class), dtype=np.int64)
    batches[np.argsort(turns, kind="stable")] = np.concatenate(draws).reshape(-1, per_class)
    return batches.ravel()[:total].reshape(steps, batch_size)


def _shuffled_cycles(count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """The first `length` numbers of one random permutation of `range(count)` after another."""
    cycles = np.tile(np.arange(count), (math.ceil(length / count), 1))
    return rng.permuted(cycles, axis=1).ravel()[:length]
