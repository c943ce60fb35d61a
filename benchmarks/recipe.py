"""`photos` on a data set, beside its rivals, by the CPU's clock.

    python -m benchmarks.recipe DATA PROJECT [PART...] [--rate RATE]

The part `pipeline` makes the new folder PROJECT, and the others read it. On a machine with a GPU,
set CUDA_VISIBLE_DEVICES to nothing.
"""

import os
import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

from benchmarks.measure import gigabytes, manifest_of, preset_params
from pdml.core.console import plain_errors
from pdml.core.files import read_json, write_json
from pdml.core.runtime import Runtime
from pdml.images.loading import Pixels
from pdml.images.manifest import rows_of
from pdml.network.embeddings import Embeddings
from pdml.network.inference import embed
from pdml.network.network import Network
from pdml.network.precision import for_inference
from pdml.network.storage import load_network
from pdml.project.init import init
from pdml.project.params import read_yaml
from pdml.retrieval.scores import mean_scores, query_scores
from pdml.retrieval.task import Task
from pdml.training.fit import fit
from studies.baseline import Baseline

_COSTS = "costs.json"


def pipeline(data: Path, project: Path) -> str:
    """Each stage's CPU-seconds from an empty cache, and its peak memory if above this process's."""
    init(project, data.resolve(), "photos")
    costs = {}
    for stage in read_yaml(project / "dvc.yaml")["stages"]:
        process = subprocess.Popen([sys.executable, "-m", f"stages.{stage}"], cwd=project)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"the stage {stage} failed")
        costs[stage] = {"CPU-s": usage.ru_utime + usage.ru_stime, "GB": gigabytes(usage)}
    write_json(project / _COSTS, costs)
    metrics = read_json(project / "reports/metrics.json")
    names = ["recall@1", "map@r", "global_recall@1", "level3_recall@1"]
    return f"{ {name: metrics[name] for name in names} }\n{pd.DataFrame(costs).round(1)}"


def baseline(project: Path, rate: float) -> str:
    """timm with pytorch-metric-learning, trained for as long as our whole `train` stage took."""
    seconds, manifest = read_json(project / _COSTS)["train"]["CPU-s"], manifest_of(project)
    peer = Baseline(preset_params("photos", {}), rows_of(manifest, "train"), Runtime())
    start = time.process_time()
    peer.train(rate, lambda: (time.process_time() - start) / seconds)
    scores = peer.scores(rows_of(manifest, "test"))
    return f"{scores} after {peer.epochs:.1f} epochs in {seconds:.0f} CPU-s"


def one_level(project: Path) -> str:
    """The same recipe with neither paper and no patches: one level, trained by ProxyAnchor."""
    plain = {"model.levels": 1, "loss.distance": "none", "model.learned_kappa": False}
    params = preset_params("photos", plain | {"patches.enabled": False})
    with TemporaryDirectory() as cache:
        network, _ = fit(manifest_of(project), params, Runtime(), Path(cache), Path(cache, "state"))
    return str(_scored(network, project)[1])


def float32(project: Path) -> str:
    """The pipeline's model again, with the test images embedded in float32."""
    network = load_network(project / "data/held_out_model")[0]
    with patch.dict(os.environ, PDML_FLOAT32="1"):
        exact, scores = _scored(network, project)
    stored = Embeddings.load(project / "data/embeddings/test.safetensors")
    shift = network.graph.metric().distance(exact, stored).max()
    return f"{scores}; the pipeline's embeddings are at most {shift:.5f} away"


def _scored(network: Network, project: Path) -> tuple[Embeddings, dict[str, float]]:
    """The test images' embeddings, and their scores."""
    test, runtime = rows_of(manifest_of(project), "test"), Runtime()
    fast = for_inference(network, runtime.inference_dtype())
    items = embed(fast, Pixels.of(test, network.preprocessing), runtime)
    return items, mean_scores(query_scores(network.metric(), items, Task.of(test)))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("project", type=Path)
    parser.add_argument("parts", nargs="*", help="all, if none is given")
    parser.add_argument("--rate", type=float, default=3e-5, help="the baseline's learning rate")
    options = parser.parse_args()
    parts = {
        "pipeline": lambda: pipeline(options.data, options.project),
        "baseline": lambda: baseline(options.project, options.rate),
        "one_level": lambda: one_level(options.project),
        "float32": lambda: float32(options.project),
    }
    if set(options.parts) - set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    with plain_errors():
        for name in options.parts or parts:
            print(f"{name}: {parts[name]()}", flush=True)
