"""What a run found, and its gist in a few lines."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from pdml.evaluation.attribution import Triplet
from pdml.images.manifest import boxes
from pdml.images.reading import read_image
from pdml.report.sheet import one_line

_FEW_MISTAKES = 20  # on which no AUROC is headlined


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
    suspects: pd.DataFrame
    """Likely wrong labels, with paths from `root`."""
    root: Path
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

    @property
    def has_enough_mistakes(self) -> bool:
        """Whether the confidence's AUROC rests on more than a handful."""
        return self.calibrated and _FEW_MISTAKES <= self.facts["mistakes"] < self.facts["queries"]

    @property
    def validation_warning(self) -> str:
        """Why the validation set was a poor one to fit the confidence on, if it was."""
        if not self.calibrated:
            return ""
        counts, kept = self.audit["splits"]["validation"], self.history[self.history["kept"] == 1]
        mistakes = round(counts["images"] * (1 - kept["recall@1"].iloc[0]))
        if counts["classes"] < 10 or counts["images"] < 100:
            cause = f"small: {counts['images']} images in {counts['classes']} classes"
        elif mistakes < 10:
            cause = f"easy: {mistakes} of its {counts['images']:,} top matches were wrong"
        else:
            return ""
        return (
            f"The validation set was {cause}. Before you rely on the probabilities, run "
            "`pdml calibrate` with queries of your own."
        )

    def picture(self, path: str) -> Image.Image:
        """Any image of the data set, whole and small."""
        image = read_image(self.root / path)
        image.thumbnail((320, 320))
        return image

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
        lines.append(
            f"  Right label {percent(metrics['accuracy_1_image'])} with 1 gallery image a class, "
            f"{percent(metrics['accuracy_5_images'])} with 5"
        )
        if not self.calibrated:
            return "\n".join([*lines, "  Confidence  not fitted: too little validation data"])
        lines[-1] += f", {percent(metrics['accuracy_with_absent'])} with absent classes mixed in"
        lines.append(f"  Confidence  calibration error {percent(metrics['confidence_ece'])}")
        if self.has_enough_mistakes:
            lines[-1] += f", AUROC {percent(metrics['confidence_auroc'])}"
        return "\n".join([*lines, self.validation_warning]).rstrip()


def percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.1%}"
