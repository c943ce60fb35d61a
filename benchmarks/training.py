"""The cost of the losses and of a training step, on generated inputs."""

from functools import partial

import timm
import torch
from pytorch_metric_learning.losses import ProxyAnchorLoss
from torch import Tensor, nn

from benchmarks.measure import median_seconds, peak_gb, preset_params
from pdml.core.runtime import Runtime
from pdml.losses.probabilistic import ProbabilisticProxyLoss
from pdml.losses.proxy_anchor import ProxyAnchor
from pdml.losses.rectified import rectified_loss
from pdml.network.architecture import Architecture
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Graph
from pdml.network.network import Network
from pdml.network.pretrained import preprocessing_for
from pdml.training.objective import Objective
from pdml.training.trainer import Trainer

M, C = 512, 11_318


def loss() -> str:
    """Forward and backward of EL-nivMF against pytorch-metric-learning's ProxyAnchor."""
    embeddings, labels = torch.randn(106, M, requires_grad=True), torch.randint(C, (106,))

    def run(module: nn.Module) -> None:
        module.zero_grad()
        module(embeddings, labels).backward()

    before, ours = peak_gb(), ProbabilisticProxyLoss(C, M)
    run(ours)
    added, theirs = peak_gb() - before, ProxyAnchorLoss(C, M)
    fewer = ProbabilisticProxyLoss(C, M, draws=2)
    own, two, baseline = median_seconds(
        *(partial(run, x) for x in (ours, fewer, theirs)), repeats=20
    )
    return (
        f"{own:.3f} s against {baseline:.3f} s, {own / baseline:.2f} times, "
        f"or {two / baseline:.2f} with two draws; adds {added:.2f} GB"
    )


def all_proxies(distance: str) -> str:
    """The memory of three levels' losses and the rectified one, at B = 180, against all proxies."""
    raw, labels = torch.randn(180, 3, M, requires_grad=True), torch.randint(C, (180,))
    before, graph = peak_gb(), Graph(3, M, 128)
    graph.edges.uniform_()
    losses = [ProbabilisticProxyLoss(C, M, distance, omega=0.1) for _ in range(3)]
    batch = Embeddings.from_raw(raw, torch.rand(180, 2, M) / 20)
    total = rectified_loss(
        ProxyAnchor(16), graph.metric(), batch, labels, [x.proxies for x in losses]
    )
    sum(
        (x(level, labels) for x, level in zip(losses, raw.unbind(1), strict=True)), total
    ).backward()
    return f"adds {peak_gb() - before:.2f} GB, for a peak of {peak_gb():.2f} GB"


def step() -> str:
    """A step of the joined model against timm with ProxyAnchor: ResNet-50, 224 px, batch 64."""
    return "; ".join(_step(classes) for classes in (100, C))


def _step(classes: int) -> str:
    """Both sides train every layer in float32 and channels-last, with BatchNorm frozen."""
    runtime = Runtime.alone()
    params = preset_params("laptop", {"model.embedding_size": M, "train.precision": "fp32"})
    architecture = Architecture("resnet50", (-3, -2, -1), "avg_max", M, 128)
    network = Network(architecture, preprocessing_for("resnet50", 224, None), weights=False)
    trainer = Trainer(Objective(network, classes, params, runtime), params)
    trainer.set_mode(warming_up=False)

    plain = timm.create_model("resnet50", num_classes=M).eval()
    plain = plain.to(runtime.device, memory_format=torch.channels_last)
    anchor = ProxyAnchorLoss(classes, M).to(runtime.device)
    optimiser = torch.optim.AdamW([*plain.parameters(), *anchor.parameters()], lr=1e-5)

    def plain_step(images: Tensor, labels: Tensor) -> Tensor:
        value = anchor(plain(images.contiguous(memory_format=torch.channels_last)), labels)
        value.backward()
        optimiser.step()
        optimiser.zero_grad()
        return value

    batch = torch.rand(64, 3, 224, 224), torch.randint(classes, (64,))
    batch = tuple(tensor.to(runtime.device) for tensor in batch)
    own, baseline = median_seconds(
        lambda: trainer.step(*batch).item(), lambda: plain_step(*batch).item(), repeats=3
    )
    return f"C = {classes}: {own:.3f} s against {baseline:.3f} s, {own / baseline:.2f} times"
