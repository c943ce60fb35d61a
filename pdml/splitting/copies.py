"""Near-copies: one picture saved again, resized, slightly cropped or brightened.

Coarse sketches propose a few pairs for each image. A pair is then laid one over the other, and is a
copy only if no part of it differs. Two packets of one brand agree nearly everywhere; a copy agrees
everywhere.
"""

import numpy as np
from PIL import Image

SIDE = 48
"""Of a thumbnail, in pixels."""

_MARGIN = 5  # thumbnail pixels at each edge that are not compared, as a crop may have taken them
_LEAST_SIDE = 16  # of an image that has enough pixels to tell a copy from a look-alike
_PROPOSED, _LIKENESS = 3, 0.85  # pairs an image in each ordering, and their sketches' least cosine
_BLOCK, _ORDERINGS = 512, 6
_BLURS = (3, 3, 3, 2, 1.5, 1, 1)  # σ in each step of the alignment
_TOLERANCE = 0.16  # of the misfit. Distinct plankton and handwritten digits begin near 0.2
_HOPELESS = 0.4  # a misfit after the three coarse steps


def thumbnail(image: Image.Image) -> np.ndarray:
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(small.convert("L"))


def near_copies(thumbnails: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pairs of rows (p, 2) that are copies, enough to connect each group, in O(n log n).

    Args:
        thumbnails: (n, SIDE, SIDE), of images with the widths and heights `sizes` (n, 2).
    """
    rows = np.flatnonzero((sizes.min(1) >= _LEAST_SIDE) & (np.ptp(thumbnails, axis=(1, 2)) > 8))
    if len(rows) < 2:
        return np.empty((0, 2), int)
    sketches = np.concatenate([_sketches(thumbnails[part]) for part in _blocks(rows)])
    pairs = rows[_proposals(sketches, labels[rows])]
    return matching(pairs, thumbnails, sizes)


def matching(pairs: np.ndarray, thumbnails: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Those of the pairs of rows (p, 2) in which no part differs."""
    for blurs, limit in [(_BLURS[:3], _HOPELESS), (_BLURS, _TOLERANCE)]:
        misfits = [
            _misfit(thumbnails[part[:, 0]], thumbnails[part[:, 1]], sizes[part].min(1), blurs)
            for part in _blocks(pairs)
        ]
        pairs = pairs[np.concatenate(misfits) < limit]
    return pairs


def _sketches(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors (n, 64) of a blur so strong that a small crop hardly changes it."""
    blur = _sampler(np.linspace(_MARGIN, SIDE - 1 - _MARGIN, 8), np.float32(3))
    return _standardised((blur @ thumbnails @ blur.T).reshape(-1, 64)) / 8


def _proposals(sketches: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's nearest sketches within blocks: of its class, and of random projections."""
    rng, pairs = np.random.default_rng(0), [np.empty((0, 2), int)]
    blocks = _blocks(np.argsort(labels, kind="stable"))
    for _ in range(_ORDERINGS if len(sketches) > _BLOCK else 0):
        blocks += _leaves(sketches, np.arange(len(sketches)), rng)
    for rows in blocks:
        likeness = sketches[rows] @ sketches[rows].T
        np.fill_diagonal(likeness, -1)
        for _ in range(_PROPOSED):
            nearest, each = likeness.argmax(1), np.arange(len(rows))
            pairs.append(np.c_[rows, rows[nearest]][likeness[each, nearest] > _LIKENESS])
            likeness[each, nearest] = -1
    return np.unique(np.sort(np.concatenate(pairs)), axis=0)


def _leaves(sketches: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Halve the rows along random directions, which seldom part two sketches that are close."""
    if len(rows) <= _BLOCK:
        return [rows]
    order = np.argsort(sketches[rows] @ rng.standard_normal(64, np.float32))
    halves = np.array_split(rows[order], 2)
    return [leaf for half in halves for leaf in _leaves(sketches, half, rng)]


def _misfit(a: np.ndarray, b: np.ndarray, sizes: np.ndarray, blurs: tuple[float, ...]) -> np.ndarray:
    """The largest local difference once `a` is laid over `b`, in units of their contrast, (p,).

    Gauss-Newton steps find a shift and a scale along each axis, from coarse to fine.

    Args:
        sizes: the lesser width and height of each pair, which limit the detail that both can show.
    """
    grid = np.linspace(_MARGIN, SIDE - 1 - _MARGIN, 32, dtype=np.float32)
    offsets = np.linspace(-1, 1, 32, dtype=np.float32)
    warp = np.zeros((len(a), 2, 2), np.float32)  # for x and y, a shift and a stretch
    a, b = a.astype(np.float32), b.astype(np.float32)
    for blur in blurs:
        sigma = np.maximum(blur, SIDE / sizes).astype(np.float32)[:, :, None, None]
        zoom = 1 + warp[..., 1:, None] / (grid[-1] - grid.mean())
        moved = _sampled(a, _sampler(grid + warp[..., :1] + warp[..., 1:] * offsets, zoom * sigma))
        difference = _sampled(b, _sampler(grid, sigma)) - moved
        down, across = np.gradient(moved, grid[1] - grid[0], axis=(1, 2))
        slopes = [across, across * offsets, down, down * offsets[:, None]]
        jacobian = np.stack(slopes, axis=1).reshape(len(a), 4, 32 * 32)
        normal = jacobian @ jacobian.mT + 1e-3 * np.eye(4, dtype=np.float32)
        step = np.linalg.solve(normal, jacobian @ difference.reshape(len(a), 32 * 32, 1))
        warp = (warp + step.reshape(-1, 2, 2)).clip(-2 * _MARGIN, 2 * _MARGIN)
    return np.sqrt(np.square(difference).reshape(-1, 8, 4, 8, 4).mean((2, 4)).max((1, 2)))


def _sampler(places: np.ndarray, sigma: np.ndarray | np.float32) -> np.ndarray:
    """Weights (..., places, SIDE) that read a row of pixels at any places, through a blur."""
    distances = (places[..., None].astype(np.float32) - np.arange(SIDE, dtype=np.float32)) / sigma
    weights = np.exp(-np.minimum(distances**2 / 2, 30))
    return weights / weights.sum(-1, keepdims=True)


def _sampled(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Images read by weights for x and y (p, 2, 32, SIDE), with mean 0 and deviation 1."""
    values = weights[:, 1] @ images @ weights[:, 0].mT
    return _standardised(values.reshape(len(images), 32 * 32)).reshape(values.shape)


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(1, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(1, keepdims=True) + 1e-3)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // _BLOCK)
