"""From a picture to the square of pixels in [0, 1] that the network takes."""

from dataclasses import dataclass

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional


@dataclass(frozen=True)
class Preprocessing:
    """How a model sees an image. The backbone applies `mean` and `std` itself."""

    size: int
    crop: float | None
    """The share of the short side that a centre crop keeps. None squeezes in the whole image."""
    interpolation: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def __call__(self, image: Image) -> Tensor:
        sides = [round(self.size / self.crop)] if self.crop else [self.size, self.size]
        image = functional.resize(image, sides, InterpolationMode(self.interpolation))
        return _pixels(functional.center_crop(image, [self.size, self.size]))


@dataclass(frozen=True)
class Augmentation:
    """A random crop that keeps at least `crop_scale` of the area, and a random flip."""

    preprocessing: Preprocessing
    crop_scale: float
    flip: bool

    def __call__(self, image: Image) -> Tensor:
        if self.flip and torch.rand(()) < 0.5:
            image = functional.horizontal_flip(image)
        if self.crop_scale == 1:
            return self.preprocessing(image)
        # A model that sees whole images squeezed is trained on crops of the image's own shape.
        shape = 1 if self.preprocessing.crop else image.width / image.height
        crop = v2.RandomResizedCrop(
            self.preprocessing.size,
            scale=(self.crop_scale, 1),
            ratio=(shape * 3 / 4, shape * 4 / 3),
            interpolation=InterpolationMode(self.preprocessing.interpolation),
        )
        return _pixels(crop(image))


def _pixels(image: Image) -> Tensor:
    return functional.pil_to_tensor(image) / 255
