"""From an image to the square of bytes (S, S, 3) that the network sees."""

from dataclasses import dataclass

import numpy as np
from PIL.Image import Image, Resampling, Transpose
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from pdml.core.errors import PdmlError

MAX_ASPECT = 100


@dataclass(frozen=True)
class Preprocessing:
    """How a model sees an image. The backbone applies `mean` and `std` itself."""

    size: int
    crop: float | None
    """The share of the short side that a centre crop keeps. None resizes the whole image."""
    interpolation: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def __call__(self, image: Image) -> np.ndarray:
        self.require_fit(*image.size)
        sides = [round(self.size / self.crop)] if self.crop else [self.size, self.size]
        image = functional.resize(image, sides, InterpolationMode(self.interpolation))
        return np.asarray(functional.center_crop(image, [self.size, self.size]))

    def decode_side(self, at_least: int = 0) -> int:
        """The shorter side beyond which more pixels hardly change an embedding."""
        return max(round(2 * self.size / (self.crop or 1)), at_least)

    def require_fit(self, width: float, height: float, name: str = "") -> None:
        if self.crop and max(width, height) > MAX_ASPECT * min(width, height):
            raise PdmlError(
                f"{name}{width:.0f}×{height:.0f} is too thin for the model's centre crop: the "
                f"limit is {MAX_ASPECT} to 1. Crop it to the part that matters."
            )


@dataclass(frozen=True)
class Augmentation:
    """A random crop that keeps at least `crop_scale` of the area, and a random flip.

    torchvision's transforms use a global random generator, so they do not repeat across threads.
    """

    crop_scale: float
    flip: bool

    def __call__(self, image: Image, seen: Preprocessing, rng: np.random.Generator) -> np.ndarray:
        if self.flip and rng.random() < 0.5:
            image = image.transpose(Transpose.FLIP_LEFT_RIGHT)
        whole = np.array(image.size)
        # Without a centre crop at test time, training crops keep the image's aspect ratio.
        shape = np.sqrt(whole.prod()) if seen.crop else whole
        area, stretch = rng.uniform(self.crop_scale, 1), (4 / 3) ** rng.uniform(-1, 1)
        sides = np.minimum(shape * np.sqrt([area * stretch, area / stretch]), whole)
        corner = rng.random(2) * (whole - sides)
        method = Resampling[seen.interpolation.upper()]
        box = (*corner, *np.minimum(corner + sides, whole))
        return np.asarray(image.resize((seen.size,) * 2, method, box))
