"""Fixed views of an image. The trunk's output for them can be cached, unlike for random crops."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.v2.functional import gaussian_blur

View = Literal["plain", "mirrored", "damaged", "junk"]


def view_of(image: Tensor, view: View, seed: int) -> Tensor:
    """A view of pixels in [0, 1] (3, S, S). The seed decides the damage or the junk."""
    if view in ("plain", "mirrored"):
        return image.flip(-1) if view == "mirrored" else image
    rng = np.random.default_rng(seed)
    kinds = DAMAGES if view == "damaged" else JUNK
    return kinds[rng.integers(len(kinds))](image, rng.random(), rng).clamp(0, 1)


# Each function below takes an image, a severity from 0 to 1, and a random generator.


def blur(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    sigma = image.shape[-1] * (0.008 + 0.04 * severity)
    return gaussian_blur(image, [2 * math.ceil(2.5 * sigma) + 1] * 2, [sigma] * 2)


def hide(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    """A plain rectangle over 15% to 70% of the image."""
    hidden = image.clone()
    hidden[_window(image, 0.15 + 0.55 * severity, rng)] = _colour(image, rng)
    return hidden


def crop(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    """Only 40% to 5% of the image, enlarged."""
    return _resized(image[_window(image, 0.4 - 0.35 * severity, rng)], image.shape[-1])


def add_noise(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    return image + image.new_tensor(rng.normal(0, 0.06 + 0.3 * severity, image.shape))


def fade(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    """Fog, glare or darkness."""
    return image.lerp(image.new_tensor(rng.random()), 0.6 + 0.35 * severity)


def pixelate(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    size = image.shape[-1]
    return _resized(_resized(image, round(size * (0.24 - 0.17 * severity))), size, "nearest")


def blank(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    return _colour(image, rng).expand_as(image)


def static(image: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    """Noise, from a tenth of the image's resolution to three times it."""
    side = round(image.shape[-1] * 0.1 * 30**severity)
    return _resized(
        image.new_tensor(rng.random((rng.choice([1, 3]), side, side))), image.shape[-1]
    ).expand_as(image)


Damage = Callable[[Tensor, float, np.random.Generator], Tensor]
DAMAGES: list[Damage] = [blur, hide, crop, add_noise, fade, pixelate]
JUNK: list[Damage] = [blank, static]


def _window(image: Tensor, area: float, rng: np.random.Generator) -> tuple[slice, ...]:
    """The index of a random rectangle with this share of the image's area."""
    size, stretch = image.shape[-1], math.exp(rng.uniform(-0.3, 0.3))
    sides = [round(size * math.sqrt(area * factor)) for factor in (stretch, 1 / stretch)]
    starts = [rng.integers(size - side + 1) for side in sides]
    return slice(None), *(slice(at, at + side) for at, side in zip(starts, sides, strict=True))


def _colour(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A colour or a grey, with pure black and white among them."""
    return image.new_tensor(rng.uniform(-0.2, 1.2, (rng.choice([1, 3]), 1, 1)))


def _resized(image: Tensor, size: int, mode: str = "bilinear") -> Tensor:
    return interpolate(image[None], size, mode=mode, antialias=mode == "bilinear")[0]
