"""Everything that a run found, as the figures and the report need it."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from pdml.evaluation.attribution import Triplet
from pdml.images.manifest import BOX_COLUMNS, boxes
from pdml.images.reading import Box, read_image
from pdml.report.sheet import one_line


@dataclass(frozen=True)
class Photo:
    """An image of the data set."""

    root: Path
    path: str
    """Relative to `root`."""
    box: Box | None
    label: str

    def thumbnail(self) -> Image.Image:
        image = read_image(self.root / self.path, self.box)
        image.thumbnail((320, 320))
        return image


@dataclass(frozen=True)
class Results:
    project: str
    date: date
    params: dict[str, Any]
    audit: dict[str, Any]
    history: pd.DataFrame
    metrics: dict[str, Any]
    facts: dict[str, Any]
    queries: pd.DataFrame
    """`metrics`, `facts` and `queries` are those of an `Evaluation`."""
    root: Path
    """The folder to which the paths in `test` and `suspects` are relative."""
    test: pd.DataFrame
    """The manifest's test rows, numbered from 0."""
    suspects: pd.DataFrame
    """Images whose label is likely wrong."""
    triplets: list[Triplet]
    faithfulness: dict[str, Any]

    @property
    def synthetic(self) -> bool:
        return self.params["dataset"]["name"] == "toybirds"

    @property
    def caveat(self) -> str:
        """A warning that must go wherever the numbers are shown, or ""."""
        caveats = {"synthetic data": self.synthetic, "not held out": not self.metrics["held_out"]}
        return ", ".join(caveat for caveat, applies in caveats.items() if applies)

    @property
    def kept(self) -> pd.Series:
        """The history's row for the epoch that was measured."""
        return self.history.iloc[self.history["kept"].argmax()]

    @property
    def model_name(self) -> str:
        return "Trained" if self.kept["epoch"] else "Epoch 0"

    def photo(self, row: int) -> Photo:
        [box], image = boxes(self.test.loc[[row]]), self.test.loc[row]
        return Photo(self.root, image["path"], box, one_line(image["label"]))

    def mistake_table(self) -> pd.DataFrame:
        """Each wrong top match, the most confident first, with the files of both images."""
        wrong = self.queries[~self.queries["right"]]
        files = self.test.filter(["path", "label", *BOX_COLUMNS])
        table = files.loc[wrong.index].join(wrong[["confidence", "neighbour_1"]])
        return table.join(files.add_prefix("found_"), on="neighbour_1").drop(columns="neighbour_1")
