"""An explanation in HTML and SVG, for the report and for the server's pages.

The markup has no script and no `style` attribute, and its photographs are data URLs.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image
from scipy import ndimage

from pdml.core.files import digest
from pdml.explain.explanation import Explanation, Photograph
from pdml.explain.places import SIDE, Point
from pdml.explain.summary import SAME

STYLESHEET = Path(__file__).with_suffix(".css")
"""What a page needs once, however many explanations it shows."""

_CELL, _GAP = 600, 24  # the room for one photograph, and between two, in the drawing's units
_SMALLEST_SHARE = 0.02  # a weaker region says nothing, and is not drawn
_TEMPLATES = Environment(
    loader=PackageLoader("pdml.report", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)

Rectangle = tuple[float, float, float, float]
"""Left, top, width and height, in the drawing's units."""


@dataclass(frozen=True)
class _Frame:
    """Where a photograph lies in the drawing."""

    photograph: Photograph
    corner: np.ndarray
    size: np.ndarray

    def square(self, centre: Point, side: float) -> Rectangle:
        """A region, as a square of the same area that is moved to lie inside the photograph."""
        length = min(side * np.sqrt(np.prod(self.size * self.photograph.seen)), *self.size)
        left, top = self.corner + (self.size * centre - length / 2).clip(0, self.size - length)
        return left, top, length, length

    def bounds(self, mask: np.ndarray) -> Rectangle:
        """The rectangle around a mask (S, S) of the square that the network sees."""
        rows, columns = np.nonzero(mask)
        ends = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
        start, end = (self.size * self.photograph.locate(each) for each in ends / len(mask))
        return *(self.corner + start), *(end - start)


def explanation_html(why: Explanation, names: Sequence[str], roles: Sequence[str]) -> Markup:
    """Draw an explanation. Give a name and a role, such as "Query", for each of its images.

    With two names it shows the regions that match. With three it shows the `clues`: what in the
    first image favours the second over the third.
    """
    photographs, captions = list(why.photographs), list(zip(roles, names, strict=True))
    rival = why.rival if len(names) == 3 else None
    if rival:  # the query stands between the two others
        photographs = [photographs[1], photographs[0], rival.photographs[1]]
        captions = [captions[1], captions[0], captions[2]]
        regions = [(clue.share, (clue.b, clue.a, clue.c)) for clue in why.clues]
    else:
        regions = [(part.share, (part.a, part.b)) for part in why.parts]  # type: ignore[misc]
    frames = _side_by_side(photographs)
    squares = [
        (share, [frame.square(centre, SIDE) for frame, centre in zip(frames, centres, strict=True)])
        for share, centres in regions
        if abs(share) >= _SMALLEST_SHARE
    ]
    differences = zip(frames, [] if rival else difference_masks(why), strict=False)
    urls = [jpeg_url(Image.fromarray(each.pixels.numpy())) for each in photographs]
    page = _TEMPLATES.get_template("explanation.html").render(
        why=why,
        rival=rival,
        is_tie=rival and abs(why.distance - rival.distance) < SAME,
        id=f"photographs-{digest(urls, ascii(names))[:12]}",
        width=len(frames) * (_CELL + _GAP) - _GAP,
        height=max(frame.size[1] for frame in frames),
        photographs=list(zip(frames, urls, strict=True)),
        captions=captions,
        regions=squares,
        differences=[frame.bounds(mask) for frame, mask in differences if mask.any()],
    )
    return Markup(page)


def difference_masks(why: Explanation) -> list[np.ndarray]:
    """Each image's strongest difference as a mask (S, S), which is empty unless it is a clear one.

    A shared part that one image merely shows more strongly also adds distance, and is skipped.
    """
    blur = why.maps.shape[1] / 30
    maps, likeness = ndimage.gaussian_filter(np.stack([why.maps, why.likeness]), blur, axes=(2, 3))
    masks = []
    for values in np.minimum(maps, 2 * maps - likeness / 2):
        is_clear = why.distance >= SAME and values.max() > max(0, maps.max() / 3)
        blobs = ndimage.label(values > values.max() / 2)[0]
        masks.append((blobs == blobs.flat[values.argmax()]) & is_clear)
    return masks


def jpeg_url(image: Image.Image) -> str:
    """An image as a data URL."""
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _side_by_side(photographs: Sequence[Photograph]) -> list[_Frame]:
    shapes = [np.array(each.pixels.shape[1::-1], float) for each in photographs]
    sizes = [shape * _CELL / shape.max() for shape in shapes]
    cell = np.array([_CELL, max(size[1] for size in sizes)])
    return [
        _Frame(photograph, (cell - size) / 2 + (number * (_CELL + _GAP), 0), size)
        for number, (photograph, size) in enumerate(zip(photographs, sizes, strict=True))
    ]
