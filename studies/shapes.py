"""Whether proxies learn the shapes of generated classes: `python -m studies.shapes`."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pdml.losses.distances import nivmf
from pdml.losses.probabilistic import ProbabilisticProxyLoss
from studies.short import store_k_directly
from studies.study import markdown

CLASSES, FIRST_KAPPA, RATE = 40, 16, 0.01


def recovery(size: int, direct_k: bool, steps: int = 1000) -> dict[str, float]:
    """Train K and t on classes that spread as 1 / K along each axis, with the directions given."""
    torch.manual_seed(0)
    centres, shapes = normalize(torch.randn(CLASSES, size)), 0.4 * torch.randn(CLASSES, size)

    def draw(count: int) -> tuple[Tensor, Tensor]:
        labels = torch.randint(CLASSES, (count,))
        return 3.5 * centres[labels] + torch.randn(count, size) / shapes[labels].exp(), labels

    points, labels = draw(4000)
    loss = ProbabilisticProxyLoss(
        CLASSES, size, omega=0, proxy_kappa=FIRST_KAPPA, image_kappa=4 * size
    )
    loss.proxies.requires_grad_(False).copy_(centres)
    if direct_k:
        store_k_directly(loss)
    rate = RATE * FIRST_KAPPA if direct_k else RATE  # the same relative step in K at the start
    groups: list[dict] = [{"params": loss.log_kappa, "lr": rate}, {"params": loss.log_temperature}]
    optimiser = torch.optim.Adam(groups, lr=0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(*draw(64)).backward()
        optimiser.step()
        schedule.step()
    learned = loss.log_concentrations()
    assert learned is not None
    both = torch.stack([(k - k.mean(1, keepdim=True)).flatten() for k in (learned, shapes)])
    guesses = nivmf(points, centres, learned).argmin(1), (points @ centres.T).argmax(1)
    by_shape, by_angle = ((guess == labels).double().mean().item() for guess in guesses)
    return {
        "anisotropy": loss.anisotropy(),
        "correlation with the true log K": both.corrcoef()[0, 1].item(),
        "accuracy": by_shape,
        "accuracy of round proxies": by_angle,
    }


if __name__ == "__main__":
    rows = [
        {"M": str(size), "K": "the authors'" if direct_k else "ours"}
        | {name: f"{value:.2f}" for name, value in recovery(size, direct_k).items()}
        for size in (32, 128, 512)
        for direct_k in (True, False)
    ]
    print(markdown(rows))
