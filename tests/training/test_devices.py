"""Several processes, and CUDA. As a script, this file is one of those processes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pdml
from pdml.core.runtime import Runtime, launch
from pdml.images.loading import Pixels, as_floats
from pdml.images.manifest import read_table, rows_of, write_table
from pdml.network.inference import embed
from pdml.network.storage import save_network
from pdml.project.params import parse_params
from pdml.training.building import pretrained_network
from pdml.training.fit import fit
from pdml.training.objective import Objective
from pdml.training.refit import refit_network
from pdml.training.trainer import Trainer
from tests.support import CONVOLUTIONAL, PATCHES, PHOTOS, ROOT, random_network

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
    # Without validation images, a patch head is always kept.
    shipped = fit(rows_of(manifest, "train"), params, runtime, cache, cache / "unvalidated")[0]
    shipped = refit_network(shipped, manifest, params, 1, runtime, cache, cache / "refit")
    patches = embed(shipped, Pixels.of(manifest[:3], shipped.preprocessing), runtime).patches
    assert (patches is not None) == params.patches.enabled
    return {
        "shipped": shipped.state_dict(),
        "patches": patches and patches.read(),
        "step": step,
        "items": [each.tensors() for each in items],
        "state": fitted.state_dict(),
        "loss": torch.tensor(history["loss"][1:].tolist()),
        "kappa": fitted(images).kappa.detach(),
    }


@pytest.mark.parametrize("changes", [PATCHES, CONVOLUTIONAL | {"train.warmup_epochs": 1}])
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


@pytest.fixture
def careless(monkeypatch):
    """A caller who asks pdml for float32, but has switched on TF32, and bfloat16 on a CPU."""
    monkeypatch.setenv("PDML_FLOAT32", "1")
    switches = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul]
    before = [switch.fp32_precision for switch in switches]
    for switch, precision in zip(switches, ["tf32", "tf32", "bf16"], strict=True):
        switch.fp32_precision = precision
    yield
    for switch, precision in zip(switches, before, strict=True):
        switch.fp32_precision = precision


def inference(folder, device, paths):
    model = pdml.load(folder, device)
    items = model.embed(paths)
    why = model.explain(*paths[:2])
    distances = model.search(items, items, 5).distances, model.distance(items, items)
    return items.levels, *distances, why.contributions, why.maps / why.maps.abs().max()


@needs_cuda
@pytest.mark.parametrize("options", [{}, PHOTOS])
def test_inference_on_cuda_matches_the_cpu_more_closely_than_tf32(
    options, birds, tmp_path, careless
):
    network, paths = random_network(**options), birds["path"][:40].tolist()
    save_network(network, tmp_path / "model", confidence=None)
    expected = inference(tmp_path / "model", "cpu", paths)
    with torch.autocast("cuda"):
        found = inference(tmp_path / "model", "cuda", paths)
    torch.testing.assert_close(found[:4], expected[:4], atol=1e-5, rtol=0)
    torch.testing.assert_close(found[4], expected[4], atol=1e-3, rtol=0)
    images = as_floats(Pixels.of(birds[:40], network.preprocessing).read(), "cuda")
    assert (network.cuda()(images).levels.cpu() - expected[0]).abs().max() > 1e-5


class Precisions(TorchDispatchMode):
    """Records in what precision each product and convolution is asked for."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if re.search("mm|conv|linear|attention", function.__name__) and args[0].numel():
            self.seen.add((torch.backends.cuda.matmul.fp32_precision, args[0].dtype))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("options", [{}, PHOTOS])
def test_one_guard_covers_all_inference(options, birds, tmp_path, careless, monkeypatch):
    save_network(random_network(**options), tmp_path / "model", confidence=None)
    model, mode = pdml.load(tmp_path / "model", "cpu"), Precisions()
    monkeypatch.setattr(pdml, "load", lambda *_: model)
    mode.seen = set()
    with mode, torch.autocast("cpu"):
        inference(None, None, birds["path"][:3].tolist())
    assert mode.seen == {("ieee", torch.float32)}


def test_shared_batchnorm_keeps_its_fused_activation(tiny, monkeypatch):
    monkeypatch.setattr("pdml.training.trainer.DistributedDataParallel", lambda *_, **__: None)
    monkeypatch.setattr("pdml.training.trainer.build_optimiser", lambda *_: None)
    params = tiny(CONVOLUTIONAL | {"train.freeze_batchnorm": False})
    network = random_network(backbone="test_efficientnet.r160_in1k")

    def activations():
        return sum(isinstance(each, torch.nn.SiLU) for each in network.modules())

    before, runtime = activations(), Runtime(torch.device("meta"), processes=2)
    Trainer(Objective(network, 4, params, runtime), params)
    assert any(isinstance(each, torch.nn.SyncBatchNorm) for each in network.modules())
    assert activations() == before > 0


def test_a_run_resumes_in_fp16_whatever_it_began_in(tiny):
    def trainer(precision):
        params = tiny({"train.precision": precision})
        return Trainer(Objective(pretrained_network(params), 4, params, Runtime()), params)

    first, second = trainer("bf16"), trainer("fp16")
    second.load_state_dict(first.state_dict())
    assert second.scaler.is_enabled()
    torch.testing.assert_close(second.objective.state_dict(), first.objective.state_dict())


def test_batchnorm_refuses_to_train_on_one_image(tiny):
    params = tiny(CONVOLUTIONAL | {"train.freeze_batchnorm": False, "train.batch_size": 1})
    with pytest.raises(pdml.PdmlError, match="BatchNorm cannot train on one image"):
        Trainer(Objective(pretrained_network(params), 4, params, Runtime()), params)


if __name__ == "__main__" and not launch("tests.training.test_devices", processes=2):
    runtime = Runtime.start("cpu", 0)
    if not runtime.is_first:  # another machine may give an eigenvector the other sign
        eigh = torch.linalg.eigh
        torch.linalg.eigh = lambda x: torch.return_types.linalg_eigh((eigh(x)[0], -eigh(x)[1]))
    params = parse_params(json.loads(Path("params.json").read_text()))
    torch.save(
        work(params, read_table(Path("manifest.csv")), runtime, Path("cache")), f"{runtime.rank}.pt"
    )
