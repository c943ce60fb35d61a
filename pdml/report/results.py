"""What a run found, and its gist in a few lines."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from PIL import Image

from pdml.explain.attribute import Triplet
from pdml.images.manifest import boxes
from pdml.images.reading import read_image
from pdml.report.sheet import one_line


@dataclass(frozen=True)
class Results:
    params: dict[str, Any]
    audit: dict[str, Any]
    history: pd.DataFrame
    metrics: dict[str, Any]
    facts: dict[str, Any]
    test: pd.DataFrame
    """The manifest's test rows, numbered from 0."""
    queries: pd.DataFrame
    """As in `Evaluation`, like `metrics` and `facts`."""
    triplets: list[Triplet]
    faithfulness: dict[str, Any]

    @property
    def synthetic(self) -> bool:
        return self.params["dataset"]["name"] == "toybirds"

    @property
    def caveat(self) -> str:
        """What must be said wherever the numbers are shown, if anything."""
        caveats = {"synthetic data": self.synthetic, "not held out": not self.metrics["held_out"]}
        return ", ".join(caveat for caveat, applies in caveats.items() if applies)

    @property
    def calibrated(self) -> bool:
        return bool(self.queries["confidence"].notna().any())

    def image(self, row: int) -> Image.Image:
        """A test image, small enough that many can be held at once."""
        image = read_image(self.test["path"][row], boxes(self.test.loc[[row]])[0])
        image.thumbnail((320, 320))
        return image

    def label(self, row: int) -> str:
        return one_line(self.test["label"][row])

    def summary(self) -> str:
        metrics, counts = self.metrics, self.audit["splits"]["test"]
        lines = [
            f"{self.params['dataset']['name']}{f' ({self.caveat})' if self.caveat else ''}: "
            f"{counts['images']:,} test images in {counts['classes']:,} classes",
            f"  Recall@1    {percent(metrics['recall@1'])}, "
            f"untrained {percent(metrics['untrained_recall@1'])}",
            f"  MAP@R       {percent(metrics['map@r'])}, "
            f"untrained {percent(metrics['untrained_map@r'])}",
        ]
        if not self.calibrated:
            return "\n".join([*lines, "  Confidence  not fitted: too little validation data"])
        auroc, error = percent(metrics["confidence_auroc"]), percent(metrics["confidence_ece"])
        return "\n".join([*lines, f"  Confidence  AUROC {auroc}, calibration error {error}"])


def percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.1%}"
