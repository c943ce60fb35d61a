"""`photos` against timm with pytorch-metric-learning, by the CPU's clock.

Both score in training's precision.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from torch import Tensor

from benchmarks.measure import preset_params
from pdml.core.runtime import Runtime
from pdml.images.manifest import rows_of
from pdml.network.cut import cut_backbone
from pdml.network.inference import embed_rows
from pdml.network.trunk import Trunk
from pdml.retrieval.scores import mean_scores, query_scores
from pdml.retrieval.task import Task
from pdml.sources.custom import list_custom
from pdml.splitting.split import make_manifest
from pdml.training.fit import fit
from pdml.training.trainer import Trainer
from studies.baseline import Baseline

RATES = (3e-6, 1e-5, 3e-5)


def peer(data: Path) -> str:
    """Our whole training from an empty cache, then the baseline's for twice that CPU time.

    The baseline's learning rate is the best of `RATES` by validation MAP@R after a quarter of that
    time. Choosing it does not count toward the baseline's time.
    """
    params = preset_params("photos", {})
    with tempfile.TemporaryDirectory() as name, _epoch_clock() as epochs:
        folder, listing = Path(name), list_custom(data, Path(name))
        manifest = make_manifest(listing, seed=0, test_share=0.2, validation_share=0.125)[0]
        start = time.process_time()
        network, _ = fit(manifest, params, Runtime(), folder, folder / "progress")
        own_time = time.process_time() - start
        test, dtype = rows_of(manifest, "test"), Runtime().dtype(params.train.precision)
        trunk = Trunk(cut_backbone(network.backbone), Runtime(), folder, 0, dtype)
        items = embed_rows(network, trunk, test)
    own = mean_scores(query_scores(network.graph.metric(), items, Task.of(test)))
    print(f"ours: {own} in {own_time:.0f} CPU-s; now the baseline", file=sys.stderr, flush=True)

    baseline = Baseline(params, rows_of(manifest, "train"), Runtime())

    def trained(rate: float, seconds: float) -> Baseline:
        start = time.process_time()
        return baseline.train(rate, lambda: (time.process_time() - start) / seconds)

    validation = rows_of(manifest, "validation")
    tuning = {rate: trained(rate, own_time / 2).scores(validation)["map@r"] for rate in RATES}
    rate = max(tuning, key=tuning.__getitem__)
    other = trained(rate, 2 * own_time).scores(test)
    own_epoch, other_epoch = epochs[-1] * len(baseline.labels), 2 * own_time / baseline.epochs
    return (
        f"Recall@1 {own['recall@1']:.1%} and MAP@R {own['map@r']:.1%} in {own_time:.0f} CPU-s, "
        f"against {other['recall@1']:.1%} and {other['map@r']:.1%} in twice that "
        f"({baseline.epochs:.1f} epochs at {rate:g}; validation MAP@R by rate {tuning}); "
        f"an epoch takes {own_epoch:.0f} against "
        f"{other_epoch:.0f} CPU-s, {own_epoch / other_epoch:.2f} times"
    )


@contextmanager
def _epoch_clock() -> Iterator[list[float]]:
    """Collects the CPU-seconds that each of our epochs takes for an image that it draws."""
    costs, run_epoch = [], Trainer.run_epoch

    def timed(trainer: Trainer, epoch: int, images: object, labels: Tensor) -> float:
        start = time.process_time()
        loss = run_epoch(trainer, epoch, images, labels)
        drawn = trainer.steps(labels.numpy()) * trainer.params.train.batch_size
        costs.append((time.process_time() - start) / drawn)
        return loss

    with patch.object(Trainer, "run_epoch", timed):
        yield costs
