"""Near-copies: one picture saved again, resized, slightly cropped or brightened.

Coarse sketches propose a few pairs for each image. A pair is then laid one over the other, and is a
copy only if no part of it differs. Two packets of one brand agree nearly everywhere; a copy agrees
everywhere.
"""

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SIDE = 48
"""Of a thumbnail, in pixels."""

_MARGIN = 5  # thumbnail pixels at each edge that a sketch leaves out, as a crop may take them
_EDGE = 1.5  # and those that are never compared, where a blur is one-sided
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
    rows, found = np.flatnonzero(_has_detail(thumbnails, sizes)), np.empty((0, 2), int)
    sketches = np.concatenate([_sketches(part) for part in _blocks(thumbnails)])
    tried: set[tuple[int, ...]] = set()
    while len(rows) > 1:
        proposed = set(map(tuple, rows[_proposals(sketches[rows], labels[rows])].tolist())) - tried
        new = matching(np.array(sorted(proposed), int).reshape(-1, 2), thumbnails, sizes)
        found, tried = np.concatenate([found, new]), tried | proposed
        # Copies crowd out each other's proposals, so go round again with one a group and class.
        groups = np.c_[components(len(labels), found), labels][rows]
        firsts = rows[np.sort(np.unique(groups, axis=0, return_index=True)[1])]
        rows = firsts if len(firsts) < len(rows) else rows[:0]
    return found


def components(count: int, *links: np.ndarray) -> np.ndarray:
    """A number for each of `count` rows, shared by those that pairs of positions (p, 2) connect."""
    ends = np.concatenate(links).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def matching(pairs: np.ndarray, thumbnails: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Those of the pairs of rows (p, 2) in which no part differs."""
    pairs = pairs[_has_detail(thumbnails, sizes)[pairs].all(1)]
    for blurs, limit in [(_BLURS[:3], _HOPELESS), (_BLURS, _TOLERANCE)]:
        misfits = [
            _misfit(thumbnails[part[:, 0]], thumbnails[part[:, 1]], sizes[part].min(1), blurs)
            for part in _blocks(pairs)
        ]
        pairs = pairs[np.concatenate(misfits) < limit]
    return pairs


def _has_detail(thumbnails: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return (sizes.min(1) >= _LEAST_SIDE) & (np.ptp(thumbnails, axis=(1, 2)) > 8)


def _sketches(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors (n, 64) of a blur so strong that a small crop hardly changes it."""
    blur = _sampler(np.linspace(_MARGIN, SIDE - 1 - _MARGIN, 8), np.float32(3))
    return (
        _standardised(blur @ thumbnails @ blur.T, np.ones((8, 8), np.float32)).reshape(-1, 64) / 8
    )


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


def _misfit(
    a: np.ndarray, b: np.ndarray, sizes: np.ndarray, blurs: tuple[float, ...]
) -> np.ndarray:
    """The largest local difference once `a` is laid over `b`, in units of their contrast, (p,).

    Gauss-Newton steps find a shift and a scale along each axis, from coarse to fine.

    Args:
        sizes: the lesser width and height of each pair, which limit the detail that both can show.
    """
    grid = np.linspace(_EDGE, SIDE - 1 - _EDGE, 32, dtype=np.float32)
    offsets = np.linspace(-1, 1, 32, dtype=np.float32)
    warp = np.zeros((len(a), 2, 2), np.float32)  # for x and y, a shift and a stretch
    a, b = a.astype(np.float32), b.astype(np.float32)
    for blur in blurs:
        sigma = np.maximum(blur, SIDE / sizes).astype(np.float32)[:, :, None, None]
        zoom = 1 + warp[..., 1:, None] / (grid[-1] - grid.mean())
        places = grid + warp[..., :1] + warp[..., 1:] * offsets
        is_inside = abs(places - grid.mean()) <= grid[-1] - grid.mean() + 0.5
        overlap = (is_inside[:, 1, :, None] & is_inside[:, 0, None]).astype(np.float32)
        moved = _sampled(a, _sampler(places, zoom * sigma), overlap)
        difference = overlap * (_sampled(b, _sampler(grid, sigma), overlap) - moved)
        down, across = np.gradient(moved, grid[1] - grid[0], axis=(1, 2))
        slopes = [across, across * offsets, down, down * offsets[:, None]]
        jacobian = (np.stack(slopes, axis=1) * overlap[:, None]).reshape(len(a), 4, 32 * 32)
        normal = jacobian @ jacobian.mT + 1e-3 * np.eye(4, dtype=np.float32)
        step = np.linalg.solve(normal, jacobian @ difference.reshape(len(a), 32 * 32, 1))
        warp = (warp + step.reshape(-1, 2, 2)).clip(-_MARGIN, _MARGIN)
    return np.sqrt(np.square(difference).reshape(-1, 8, 4, 8, 4).mean((2, 4)).max((1, 2)))


def _sampler(places: np.ndarray, sigma: np.ndarray | np.float32) -> np.ndarray:
    """Weights (..., places, SIDE) that read a row of pixels at any places, through a blur."""
    distances = (places[..., None].astype(np.float32) - np.arange(SIDE, dtype=np.float32)) / sigma
    weights = np.exp(-np.minimum(distances**2 / 2, 30))
    return weights / weights.sum(-1, keepdims=True)


def _sampled(images: np.ndarray, weights: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Images read by weights for x and y (p, 2, 32, SIDE), and standardised."""
    return _standardised(weights[:, 1] @ images @ weights[:, 0].mT, overlap)


def _standardised(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """With mean 0 and deviation 1 where the mask is 1."""
    share = mask / mask.sum((-2, -1), keepdims=True)
    centred = images - (images * share).sum((1, 2), keepdims=True)
    return centred / np.sqrt((centred**2 * share).sum((1, 2), keepdims=True) + 1e-3)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // _BLOCK)
