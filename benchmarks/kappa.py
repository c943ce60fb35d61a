"""Whether κ falls for spoiled test images, also for kinds of damage that it was not fitted on."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

import pdml
from benchmarks.measure import manifest_of
from pdml.images.manifest import boxes, rows_of
from pdml.images.reading import read_image
from pdml.network.embeddings import Embeddings

IMAGES, SIDE = 60, 224


def kappa(folder: Path) -> str:
    """For the model in a project's `data/model`, and the test images of that project."""
    model, rng = pdml.load(folder), np.random.default_rng(0)
    test = rows_of(manifest_of(folder.resolve().parents[1]), "test").sample(IMAGES, random_state=0)
    images = [
        read_image(*each).resize((SIDE, SIDE))
        for each in zip(test["path"], boxes(test), strict=True)
    ]
    clear, parts = model.embed(images).kappa, []
    for group, kinds in {"fitted": FITTED, "other": OTHER}.items():
        falls = {
            name: (model.embed(map(spoil, images)).kappa < clear).float().mean().item()
            for name, spoil in kinds.items()
        }
        worst = min(falls, key=falls.__getitem__)
        mean = np.mean(list(falls.values()))
        parts.append(f"{mean:.0%} of {group} kinds (least: {worst}, {falls[worst]:.0%})")
    junk = [Image.new("RGB", (SIDE, SIDE), name) for name in ("black", "white", "grey", "green")]
    junk += [
        Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)) for n in (32, 224, 1000)
    ]
    every = Embeddings.load(folder.parent / "embeddings/test.safetensors").kappa
    below = (every < torch.max(model.embed(junk).kappa)).float().mean()
    return f"falls for {' and '.join(parts)}; {below:.1%} of test images lie below the highest junk"


def _painted(image: Image.Image, where: object, value: int) -> Image.Image:
    pixels = np.array(image)
    pixels[where] = value
    return Image.fromarray(pixels)


def _compressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=5)
    return Image.open(file)


def _shaken(image: Image.Image) -> Image.Image:
    shifted = [np.roll(image, shift, axis=1) for shift in range(-10, 11)]
    return Image.fromarray(np.mean(shifted, axis=0).astype(np.uint8))


FITTED = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(4)),
    "hidden": lambda image: _painted(image, np.s_[56:168, 56:168], 128),
    "cropped": lambda image: image.crop((0, 0, 112, 112)),
}
OTHER = {
    "compressed": _compressed,
    "shaken": _shaken,
    "speckled": lambda image: _painted(
        image, np.random.default_rng(0).random((SIDE, SIDE)) < 0.1, 0
    ),
    "behind bars": lambda image: _painted(image, np.s_[:, np.arange(SIDE) % 32 < 10], 0),
    "overexposed": lambda image: ImageEnhance.Brightness(image).enhance(3),
    "half out of frame": lambda image: image.rotate(0, translate=(SIDE // 2, 0)),
}
