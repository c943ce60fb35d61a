"""Near-copies: one picture saved again, resized, slightly cropped or brightened.

Coarse sketches propose a few pairs for each image. The two images of a pair are then aligned, and
are copies only if no part differs, in shape or in colour. Two packets of one brand agree nearly
everywhere, but a copy agrees everywhere.
"""

import numpy as np
from PIL import Image

SIDE, _COLOUR_SIDE = 48, 12
THUMBNAIL = np.dtype(
    [
        ("grey", "u1", (SIDE, SIDE)),
        ("colour", "u1", (_COLOUR_SIDE, _COLOUR_SIDE, 2)),
        ("size", "<i4", 2),
    ]
)
"""An image's Y, its coarser Cb and Cr, and its width and height. Galleries store these bytes."""

_MARGIN = 5  # thumbnail pixels at each edge that a sketch leaves out, as a crop may take them
_EDGE = 1.5  # pixels at each edge that are never compared, since a blur is one-sided there
_MIN_SIDE = 16  # a smaller image has too few pixels to tell a copy from a look-alike
_PROPOSED = 3  # pairs for each image in each ordering
_MIN_COSINE = 0.85  # between the sketches of a proposed pair
_BLOCK, _ORDERINGS = 512, 6
_BLURS = (3, 3, 3, 2, 1.5, 1, 1)  # σ in each step of the alignment
_TOLERANCE = 0.16  # the misfit of a copy. Distinct plankton and handwritten digits begin near 0.2
_HOPELESS = 0.4  # a pair with this misfit after the three coarse steps is not aligned further
_COLOUR_TOLERANCE = 12  # in steps of Cb or Cr, of 255


def thumbnail(image: Image.Image) -> np.ndarray:
    """One record of the type `THUMBNAIL`."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3).convert("RGB")
    colour = np.asarray(small.reduce(SIDE // _COLOUR_SIDE).convert("YCbCr"))[..., 1:]
    return np.array((np.asarray(small.convert("L")), colour, image.size), THUMBNAIL)[()]


def near_copies(thumbnails: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pairs of rows (p, 2) that are copies, enough to connect each group, in O(n log n).

    Args:
        thumbnails: (n,), of images with the widths and heights `sizes` (n, 2).
    """
    rows, found = np.flatnonzero(_has_detail(thumbnails, sizes)), np.empty((0, 2), int)
    sketches = np.concatenate([_sketches(part) for part in _blocks(thumbnails)])
    tried: set[tuple[int, ...]] = set()
    while len(rows) > 1:
        proposed = set(map(tuple, rows[_proposals(sketches[rows], labels[rows])].tolist())) - tried
        new = matching(np.array(sorted(proposed), int).reshape(-1, 2), thumbnails)
        found, tried = np.concatenate([found, new]), tried | proposed
        # Copies crowd out each other's proposals, so repeat with one of each group and class.
        groups = np.c_[components(len(labels), found), labels][rows]
        firsts = rows[np.sort(np.unique(groups, axis=0, return_index=True)[1])]
        rows = firsts if len(firsts) < len(rows) else rows[:0]
    return found


def components(count: int, *links: np.ndarray) -> np.ndarray:
    """A number for each of `count` rows, shared by those that pairs of positions (p, 2) connect."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and a search never needs it

    ends = np.concatenate(links).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def matching(pairs: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """The pairs of rows (p, 2) in which no part differs."""
    pairs = pairs[_has_detail(thumbnails, thumbnails["size"])[pairs].all(1)]
    for blurs, limit in [(_BLURS[:3], _HOPELESS), (_BLURS, _TOLERANCE)]:
        parts = [
            _differences(thumbnails[part[:, 0]], thumbnails[part[:, 1]], blurs)
            for part in _blocks(pairs)
        ]
        shape, colour = np.concatenate(parts, axis=1)
        pairs, colour = pairs[shape < limit], colour[shape < limit]
    return pairs[colour < _COLOUR_TOLERANCE]


def _has_detail(thumbnails: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return (sizes.min(1) >= _MIN_SIDE) & (np.ptp(thumbnails["grey"], axis=(1, 2)) > 8)


def _sketches(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors (n, 66) of a blur so strong that a small crop hardly changes it.

    They hold a little of the mean colour, so that a copy comes before its colour variants.
    """
    blur = _sampler(np.linspace(_MARGIN, SIDE - 1 - _MARGIN, 8), np.float32(3))
    shapes = _standardised(blur @ thumbnails["grey"] @ blur.T, np.ones((8, 8), np.float32))
    colours = (thumbnails["colour"].mean((1, 2), np.float32) - 128) / 400
    sketches = np.hstack([shapes.reshape(-1, 64) / 8, colours])
    return sketches / np.linalg.norm(sketches, axis=1, keepdims=True).clip(1e-6)


def _proposals(sketches: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's nearest sketches within blocks: of its class, and of random projections."""
    rng, pairs = np.random.default_rng(0), [np.empty((0, 2), int)]
    blocks = _blocks(np.argsort(labels, kind="stable"))
    for _ in range(_ORDERINGS if len(sketches) > _BLOCK else 0):
        blocks += _leaves(sketches, np.arange(len(sketches)), rng)
    for rows in blocks:
        cosines = sketches[rows] @ sketches[rows].T
        np.fill_diagonal(cosines, -1)
        for _ in range(_PROPOSED):
            nearest, each = cosines.argmax(1), np.arange(len(rows))
            pairs.append(np.c_[rows, rows[nearest]][cosines[each, nearest] > _MIN_COSINE])
            cosines[each, nearest] = -1
    return np.unique(np.sort(np.concatenate(pairs)), axis=0)


def _leaves(sketches: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Halve the rows along random directions, which seldom part two sketches that are close."""
    if len(rows) <= _BLOCK:
        return [rows]
    order = np.argsort(sketches[rows] @ rng.standard_normal(sketches.shape[1], np.float32))
    halves = np.array_split(rows[order], 2)
    return [leaf for half in halves for leaf in _leaves(sketches, half, rng)]


def _differences(first: np.ndarray, second: np.ndarray, blurs: tuple[float, ...]) -> np.ndarray:
    """Each pair's largest local difference once aligned: in shape, and in colour. (2, p).

    Gauss-Newton steps find a shift and a scale along each axis, from coarse to fine. The difference
    in shape, or misfit, is in units of the images' contrast.
    """
    sizes = np.minimum(first["size"], second["size"])  # which limit the detail that both can show
    grid = np.linspace(_EDGE, SIDE - 1 - _EDGE, 32, dtype=np.float32)
    offsets = np.linspace(-1, 1, 32, dtype=np.float32)
    a, b = first["grey"].astype(np.float32), second["grey"].astype(np.float32)
    warp = np.zeros((len(a), 2, 2), np.float32)  # for x and y, a shift and a stretch
    for blur in blurs:
        sigma = np.maximum(blur, SIDE / sizes).astype(np.float32)[:, :, None, None]
        zoom = 1 + warp[..., 1:, None] / (grid[-1] - grid.mean())
        positions = grid + warp[..., :1] + warp[..., 1:] * offsets
        is_inside = abs(positions - grid.mean()) <= grid[-1] - grid.mean() + 0.5
        overlap = (is_inside[:, 1, :, None] & is_inside[:, 0, None]).astype(np.float32)
        moved = _sampled(a, _sampler(positions, zoom * sigma), overlap)
        difference = overlap * (_sampled(b, _sampler(grid, sigma), overlap) - moved)
        down, across = np.gradient(moved, grid[1] - grid[0], axis=(1, 2))
        slopes = [across, across * offsets, down, down * offsets[:, None]]
        jacobian = (np.stack(slopes, axis=1) * overlap[:, None]).reshape(len(a), 4, 32 * 32)
        normal = jacobian @ jacobian.mT + 1e-3 * np.eye(4, dtype=np.float32)
        step = np.linalg.solve(normal, jacobian @ difference.reshape(len(a), 32 * 32, 1))
        warp = (warp + step.reshape(-1, 2, 2)).clip(-_MARGIN, _MARGIN)
    shape = np.sqrt(np.square(difference).reshape(-1, 8, 4, 8, 4).mean((2, 4)).max((1, 2)))
    ours, theirs = _colours(first, positions), _colours(second, np.tile(grid, (len(a), 2, 1)))
    # A copy's colours may fade a little as it is darkened, or wholly if its brightness is kept.
    least = np.where(abs(a.mean((1, 2)) - b.mean((1, 2))) < 2, 0, 0.6)[:, None, None, None]
    powers = [np.square(each).sum((1, 2, 3), keepdims=True) for each in (ours, theirs)]
    fading = ((ours * theirs).sum((1, 2, 3), keepdims=True) / (np.maximum(*powers) + 1)).clip(least)
    changes = np.where(powers[0] > powers[1], fading * ours - theirs, fading * theirs - ours)
    return np.stack([shape, abs(changes).max((1, 2, 3), initial=0)])


def _colours(thumbnails: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Cb and Cr around 0, blurred, at some of the positions in x and y (p, 2, 32). (p, 2, 8, 8)."""
    weights = _sampler(positions[..., 2::4], np.float32(3))
    weights = weights.reshape(len(weights), 2, 8, _COLOUR_SIDE, SIDE // _COLOUR_SIDE).sum(-1)
    colours = np.moveaxis(thumbnails["colour"], -1, 1) - np.float32(128)
    return weights[:, 1:] @ colours @ weights[:, :1].mT


def _sampler(positions: np.ndarray, sigma: np.ndarray | np.float32) -> np.ndarray:
    """Weights (..., positions, SIDE) that read a row of pixels at any positions, through a blur."""
    distances = (
        positions[..., None].astype(np.float32) - np.arange(SIDE, dtype=np.float32)
    ) / sigma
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
