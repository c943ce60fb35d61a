"""Several processes, and CUDA. As a script, this file is one of those processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pdml.core.runtime import Runtime, launch
from pdml.explain.explanation import Pair
from pdml.explain.view import View
from pdml.images.loading import Pixels
from pdml.images.manifest import read_table, write_table
from pdml.models.inference import embed
from pdml.params import parse_params
from pdml.retrieval.search import search
from pdml.training.fit import fit, pretrained_network
from pdml.training.objective import Objective
from pdml.training.trainer import Trainer
from tests.support import (
    CONVOLUTIONAL,
    PHOTOS,
    ROOT,
    random_embeddings,
    random_graph,
    random_network,
)

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def work(params, manifest, runtime, cache):
    """The gradients of one step, some embeddings, and a whole run's model."""
    torch.manual_seed(0)
    trainer = Trainer(Objective(pretrained_network(params), 4, params, runtime), params)
    trainer.set_mode(warming_up=False)
    objective, network = trainer.objective, trainer.objective.network
    images, labels = torch.rand(8, 3, 64, 64), torch.tensor([0, 1, 2, 3, 3, 0, 2, 1])
    moments = objective.new_moments()
    trainer.loss(objective.cut.trunk(runtime.own_part(images)), labels, moments).backward()
    step = {name: p.grad for name, p in objective.named_parameters() if p.requires_grad}
    step["edges"] = network.graph.edges.clone()
    step["within"] = moments.statistics()[-1].within
    items = [
        embed(network, Pixels.of(manifest[:n], network.preprocessing), runtime) for n in (1, 37)
    ]
    fitted, history = fit(manifest, params, runtime, cache, cache / "progress")
    return {
        "step": step,
        "items": [each.tensors() for each in items],
        "state": fitted.state_dict(),
        "loss": torch.tensor(history["loss"][1:].tolist()),
        "kappa": fitted(images).kappa.detach(),
    }


@pytest.mark.parametrize("changes", [{}, CONVOLUTIONAL | {"train.warmup_epochs": 1}])
def test_two_processes_agree_with_each_other_and_with_one(birds, tiny, tmp_path, changes):
    params = tiny(changes)
    (tmp_path / "params.json").write_text(params.model_dump_json())
    write_table(birds, tmp_path / "manifest.csv")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run(
        [sys.executable, __file__], cwd=tmp_path, env=environment, check=True, timeout=300
    )
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    alone = work(params, birds, Runtime(), tmp_path / "alone")
    for name in ("loss", "kappa"):
        torch.testing.assert_close(first[name], alone[name], rtol=0.02, atol=0)
    torch.testing.assert_close(first["items"], alone["items"], rtol=1e-4, atol=1e-5)
    for name, expected in alone["step"].items():
        assert (first["step"][name] - expected).norm() <= 1e-3 * expected.norm(), name


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("changes", [{}, {"hardware.cache_gb": 1}, CONVOLUTIONAL])
def test_training_on_cuda(birds, tiny, tmp_path, precision, changes):
    params = tiny(changes | {"train.precision": precision, "train.epochs": 4})
    network, history = fit(birds, params, Runtime.start("cuda", 1), tmp_path, tmp_path / "progress")
    assert history["loss"].iloc[-1] < history["loss"].iloc[1]
    assert all(p.is_cuda and p.dtype == torch.float32 for p in network.parameters())


@needs_cuda
def test_a_step_on_cuda_never_waits_for_the_device(tiny):
    params, runtime = tiny(), Runtime.alone("cuda")
    trainer = Trainer(Objective(pretrained_network(params), 4, params, runtime), params)
    batch = (
        trainer.objective.cut.trunk(torch.rand(8, 3, 64, 64).cuda()),
        torch.arange(4).repeat(2).cuda(),
    )
    trainer.moments = trainer.objective.new_moments()
    trainer.step(*batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.step(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_cuda
@pytest.mark.parametrize("options", [{}, PHOTOS])
def test_search_and_explanations_on_cuda_match_the_cpu(options):
    graph, items = random_graph(3, 8), random_embeddings(200, 3, 8)
    expected = search(graph.metric(), items, items, 5).distances
    torch.testing.assert_close(search(graph.cuda().metric(), items, items, 5).distances, expected)
    network, images = random_network(**options), torch.rand(2, 3, 64, 64)
    shares = [
        Pair(network.to(device).graph.metric(), *(View(network, i) for i in images)).explain()
        for device in ("cpu", "cuda")
    ]
    torch.testing.assert_close(
        shares[0].contributions, shares[1].contributions, atol=1e-6, rtol=1e-3
    )


if __name__ == "__main__" and not launch("tests.training.test_devices", processes=2):
    runtime = Runtime.start("cpu", 0)
    params = parse_params(json.loads(Path("params.json").read_text()))
    torch.save(
        work(params, read_table(Path("manifest.csv")), runtime, Path("cache")), f"{runtime.rank}.pt"
    )
