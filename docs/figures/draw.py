"""Draw the figures that the docs show of the mathematics: python docs/figures/draw.py"""

import io
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from PIL import Image
from torch import Tensor

from pdml.core.files import atomic
from pdml.losses.distances import DISTANCES
from pdml.losses.nivmf import log_mean_density
from pdml.losses.vmf import VonMisesFisher
from pdml.report.style import BLUE, GREY, INK, MUTED, ORANGE, literal, restrain, titled

SIZE, PROXY_KAPPA, DRAWS = 16, 20.0, 5
REPEATS = 4000  # of a distance that is drawn at random
NORMS = {5: GREY, 20: BLUE, 80: ORANGE}
NAMES = {
    "cos": "cosine",
    "l2": "squared Euclidean",
    "kl_vmf": "Kullback-Leibler",
    "b_vmf": "Bhattacharyya",
    "el_vmf": "expected likelihood",
    "nivmf": "non-isotropic",
    "el_nivmf": f"mean with {DRAWS} draws",
}


def nivmf_log_density(points: Tensor, direction: Tensor, kappa: Tensor) -> Tensor:
    """The normalised density: the loss's form with M log ‖Kz‖ in place of log ‖Kμ‖."""
    unnormalised = log_mean_density(points[None], direction[None], kappa.log()[None])[:, 0]
    stretch = (kappa * points).norm(dim=1).log()
    return unnormalised + (kappa * direction).norm().log() - len(kappa) * stretch


def densities() -> Figure:
    caption = "Darker is denser, on each sphere's own scale. The dot is the direction μ."
    figure = titled(10, 3.7, "An image is a vMF on the sphere, and a class is a nivMF", caption)
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, 400)] * 2, indexing="ij")
    front = torch.stack([x, y, (1 - x**2 - y**2).clamp_min(0).sqrt()], -1).flatten(0, 1)
    view = torch.linalg.matrix_exp(torch.tensor([[0, 0, -0.3], [0, 0, -0.3], [0.3, 0.3, 0]]))
    points, mu = front @ view.T, torch.tensor([0.0, 0, 1])
    panels = {
        f"vMF, κ = {kappa}\n{meaning}": VonMisesFisher(mu, kappa, False).log_prob(points)
        for kappa, meaning in [(4, "an ambiguous image"), (40, "a clear image")]
    } | {
        f"nivMF, K = diag{kappa}\n{meaning}": nivmf_log_density(points, mu, torch.tensor(kappa))
        for kappa, meaning in [
            ((10, 40, 20), "a class that varies along one axis"),
            ((30, 12, 20), "a class that varies along the other"),
        ]
    }
    room = {"left": 0.03, "right": 0.97, "bottom": 0.15, "top": 0.77}
    grid = figure.subplots(1, len(panels), gridspec_kw=room)
    for axes, (name, log_density) in zip(grid, panels.items(), strict=True):
        outline = axes.add_patch(Circle((0, 0), 1, fill=False, color=MUTED, clip_on=False))
        density = log_density.exp().reshape(x.shape)
        shades = {"cmap": "Blues", "vmin": 0, "origin": "lower", "extent": (-1, 1, -1, 1)}
        axes.imshow(density, **shades).set_clip_path(outline)
        for circle in _graticule() @ view:
            axes.plot(*circle.where(circle[:, 2:] > 0, torch.nan).T[:2], c=GREY, lw=0.5)
        axes.plot(*(mu @ view)[:2], "o", color="white", mec=INK, ms=4)
        axes.text(0, -1.12, name, ha="center", va="top", **literal(9))
        axes.set_axis_off()
    return figure


def _graticule() -> Tensor:
    """Meridians and parallels, as (circles, points, 3)."""
    coarse, fine = torch.linspace(0, torch.pi, 7)[:-1, None], torch.linspace(0, 2 * torch.pi, 200)
    coarse, fine = torch.broadcast_tensors(coarse, fine)
    polar, turn = torch.cat([coarse, fine]), torch.cat([fine, coarse])
    return torch.stack([polar.sin() * turn.sin(), polar.cos(), polar.sin() * turn.cos()], -1)


def distance_by_angle(name: str, norm: float, angles: Tensor, axis: int) -> Tensor:
    """The distance as an image turns from the proxy toward axis 1, or the looser axis 2."""
    basis, kappa = torch.eye(SIZE), torch.tensor([PROXY_KAPPA])
    if name.endswith("nivmf"):
        kappa = kappa * (1 - basis[2:3] / 2)
    images = norm * (angles.cos()[:, None] * basis[0] + angles.sin()[:, None] * basis[axis])
    options = {"draws": DRAWS} if name == "el_nivmf" else {}
    values = DISTANCES[name](images.repeat(REPEATS, 1), basis[:1], kappa.log(), **options)
    return values.reshape(REPEATS, -1).mean(0)


def distances() -> Figure:
    caption = (
        f"M = {SIZE}, and the proxy's κ is {PROXY_KAPPA:.0f}. "
        "Where the norm counts, a small one (an ambiguous image) flattens the curve."
    )
    figure = titled(10, 6, "The seven distances from an image to a proxy", caption)
    room = {
        "left": 0.075,
        "right": 0.975,
        "bottom": 0.09,
        "top": 0.8,
        "wspace": 0.35,
        "hspace": 0.5,
    }
    *grid, spare = figure.subplots(2, 4, gridspec_kw=room).flat
    degrees = torch.linspace(0, 180, 37)
    for place, (axes, (name, meaning)) in enumerate(zip(grid, NAMES.items(), strict=True)):
        norms = {"any norm": (1, INK)}
        if name not in ("cos", "nivmf"):
            norms = {f"image's norm {norm}": (norm, color) for norm, color in NORMS.items()}
        for label, (norm, color) in norms.items():
            curve = distance_by_angle(name, norm, degrees.deg2rad(), 1)
            axes.plot(degrees, curve, color=color, label=label)
            if name.endswith("nivmf"):
                curve = distance_by_angle(name, norm, degrees.deg2rad(), 2)
                axes.plot(degrees, curve, "--", color=color, lw=1)
        restrain(axes, "Angle to the proxy", "" if place % 4 else "Distance")
        axes.set_title(f"{name}: {meaning}", loc="left", weight="bold", **literal(9))
        axes.set_xticks([0, 90, 180], ["0°", "90°", "180°"])
    loose = spare.plot([], "--", c=INK, lw=1, label="along an axis where the\nproxy's κ is halved")
    handles = [*grid[1].lines, *grid[0].lines, *loose]
    spare.legend(handles=handles, loc="center", frameon=False, fontsize=9, labelcolor=INK)
    spare.set_axis_off()
    return figure


def save_small(figure: Figure, path: Path) -> None:
    """Write a PNG with a palette, to keep the repository small."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    with atomic(path) as partial:
        picture = Image.open(buffer).convert("RGB")
        picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(partial, optimize=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    save_small(densities(), Path(__file__).with_name("densities.png"))
    save_small(distances(), Path(__file__).with_name("distances.png"))
