"""Labelled queries against a gallery: scoring its answers, and calibrating them."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from pdml.confidence.evidence import NEIGHBOURS, evidence_for
from pdml.confidence.fitting import Outcomes
from pdml.confidence.posterior import Posterior
from pdml.confidence.threshold import NEVER, calibrated, least_queries
from pdml.core.errors import PdmlError
from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import bootstrap_interval, calibration_error, recall_interval
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import writing
from pdml.gallery.gallery import Gallery
from pdml.gallery.loading import load_gallery, read_gallery
from pdml.images.manifest import any_file_name, boxes, cut_sizes
from pdml.images.reading import read_image
from pdml.retrieval.search import Neighbours
from pdml.sources.custom import list_images
from pdml.sources.folders import tidy
from pdml.splitting.copies import matching, thumbnail
from pdml.splitting.verify import verify_images

log = logging.getLogger(__name__)

THRESHOLDS = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_LEAST_QUERIES, _LEAST_ABSENT = 30, 10
_SAME = 1e-5  # a distance that only rounding gives


@any_file_name()
def evaluate(
    queries: str | Path,
    gallery: str | Path,
    *,
    absent_share: float | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Score a gallery's answers on labelled queries: the scores, and a row for each threshold."""
    return Trial(load_gallery(gallery, device), Path(queries), skip_unreadable).scores(absent_share)


@any_file_name()
def calibrate(
    queries: str | Path,
    gallery: str | Path,
    *,
    precision: float = 0.95,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> None:
    """Fit a gallery's probabilities to labelled queries, and set when it answers "no match"."""
    if not 0 < precision < 1:
        raise PdmlError(f"--precision must lie between 0 and 1, such as 0.95, not {precision:g}")
    trial = Trial(read_gallery(Path(gallery), device), Path(queries), skip_unreadable)
    calibration = trial.calibration(precision)
    with writing(Path(gallery)) as store:
        calibration.save(store)


class Trial:
    """The queries in a folder of labelled subfolders or a CSV, but for copies of gallery images."""

    def __init__(self, gallery: Gallery, source: Path, skip_unreadable: bool = False) -> None:
        self.gallery, model = gallery, gallery.model
        rows = _labelled_rows(source, gallery.classes.names, skip_unreadable)
        items = model.embed(rows["path"], boxes(rows))
        found = gallery.neighbours(items, NEIGHBOURS)
        fresh = np.flatnonzero(~_are_copies(rows, found, gallery.table))
        if not len(fresh):
            raise PdmlError("every query is a copy of a gallery image: use other photographs")
        self.rows, self.items = rows.iloc[fresh].reset_index(drop=True), items[fresh]
        self.copies = len(rows) - len(fresh)
        self.true_classes = torch.tensor(self.rows["class"].to_numpy())
        found = Neighbours(found.distances[fresh], found.indices[fresh])
        evidence = evidence_for(model.metric, self.items, gallery.classes, found=found)
        is_right = gallery.classes.numbers[evidence.indices] == self.true_classes[:, None]
        self.outcomes = Outcomes(
            evidence, is_right & evidence.distances.isfinite(), self.true_classes < 0
        )

    def scores(self, absent_share: float | None = None) -> tuple[dict[str, Any], pd.DataFrame]:
        """The flat scores with their 95% intervals, and a row for each of `THRESHOLDS`."""
        posterior = self.gallery.posterior
        if posterior is None:
            raise PdmlError("this gallery's model has no probabilities: run `pdml calibrate` first")
        table = self.outcomes.table(posterior.assuming(absent_share)).assign(
            label=self.rows["label"]
        )
        scores: dict[str, Any] = {"queries": len(table), "absent": int(table["absent"].sum())}
        scores |= {"copies": self.copies, "threshold": posterior.threshold}
        scores |= _share("accuracy", table[~table["absent"]], "right")
        for name, statistic in {
            "ece": lambda rows: calibration_error(rows["right"], rows["probability"]),
            "unknown_auroc": lambda rows: auroc(rows["absent"], rows["unknown"]),
        }.items():
            interval = bootstrap_interval(statistic, table, table["label"])
            scores |= _with_interval(name, statistic(table), interval)
        scores |= _share("answered", table, "answered")
        scores |= _share("precision", table[table["answered"]], "right")
        levels = []
        for threshold in THRESHOLDS:
            answered = table[table["probability"] >= threshold]
            level = {"answered": len(answered) / len(table)} | _share(
                "precision", answered, "right"
            )
            scores |= {f"{name}@{threshold:.0%}": level[name] for name in ("answered", "precision")}
            levels.append({"threshold": threshold} | level)
        return scores, pd.DataFrame(levels, dtype=float)

    def calibration(self, precision: float) -> Calibration:
        outcomes, copies = self.outcomes, self.copies
        needed, present = max(least_queries(precision), _LEAST_QUERIES), (~outcomes.is_absent).sum()
        if present < needed:
            raise PdmlError(
                f"a precision of {precision:g} needs at least {needed} queries of the gallery's "
                f"classes, even if all are answered rightly, and there are {present}"
                + (f" besides {copies} copies of gallery images" if copies else "")
                + f". About {5 * needed} leave room for a few mistakes."
            )
        strangers = None
        if outcomes.is_absent.sum() < _LEAST_ABSENT:
            strangers = self._without_own_class()
            log.warning(
                "Hardly any query is of a class that the gallery lacks, so the precision is "
                "promised only for queries like these. Add some, if they will come up in use."
            )
        start = self.gallery.model.posterior or Posterior()
        posterior = calibrated(start, outcomes, precision, strangers)
        answered = outcomes.table(posterior)["answered"].mean()
        if posterior.threshold == NEVER:
            log.warning(
                "No threshold shows a precision of %g on these queries, so every answer will be "
                '"no match". Give more queries, or a lower --precision: `pdml evaluate` shows '
                "what can be reached.",
                precision,
            )
        else:
            log.info(
                "A label now needs a probability of %.3f, which %.0f%% of the %d queries reach.",
                *(posterior.threshold, 100 * answered, len(self.rows)),
            )
        return Calibration(posterior, precision, dict(Counter(self.gallery.table["label"])))

    def _without_own_class(self) -> Outcomes:
        gallery, classes = self.gallery, self.gallery.classes
        groups = self.true_classes, classes.numbers
        evidence = evidence_for(gallery.model.metric, self.items, classes, groups)
        nothing = torch.zeros_like(self.outcomes.is_right)
        return Outcomes(evidence, nothing, ~nothing[:, 0])


def _labelled_rows(source: Path, names: list[str], skip_unreadable: bool) -> pd.DataFrame:
    """The readable queries, with the `class` of each: its place among the names, or −1."""
    numbers = {tidy(name): place for place, name in enumerate(names)}
    listing = list_images(source, numbers)[0]
    if (unlabelled := listing["label"] == "").any():
        raise PdmlError(
            f"{listing['path'][unlabelled.idxmax()]} has no label. Put each query in a folder "
            "named for its class, or list them in a CSV with the columns path,label."
        )
    listing["class"] = [numbers.get(tidy(label), -1) for label in listing["label"]]
    if listing["class"].lt(0).all():
        raise PdmlError(
            f"no query has one of the gallery's labels. It has {names[:3] or 'none'}, and the "
            f"queries have {listing['label'].unique()[:3].tolist()}."
        )
    rows, skipped = verify_images(listing, skip_unreadable, "pass --skip-unreadable")
    for message in skipped:
        log.warning("skipped %s", message)
    if rows.empty:
        raise PdmlError(f"none of the images in {source} could be read")
    return rows


def _are_copies(rows: pd.DataFrame, found: Neighbours, table: pd.DataFrame) -> np.ndarray:
    """Which queries embed just as a gallery image does, or are near-copies of their top match."""
    tops, places = found.indices[:, 0].unique(return_inverse=True)
    thumbnails, sizes = list(rows["thumbnail"]), list(cut_sizes(rows))
    for path, box in table[["path", "box"]].iloc[tops.numpy()].itertuples(index=False):
        try:
            image = read_image(path, box)
        except PdmlError:  # a gallery works without its photographs
            image = Image.new("RGB", (1, 1))
        thumbnails.append(thumbnail(image))
        sizes.append(image.size)
    pairs = np.c_[np.arange(len(rows)), len(rows) + places.numpy()]
    near = matching(pairs, np.stack(thumbnails), np.array(sizes))[:, 0]
    return np.isin(np.arange(len(rows)), near) | (found.distances[:, 0] < _SAME).numpy()


def _share(name: str, table: pd.DataFrame, column: str) -> dict[str, float | None]:
    if table.empty:
        return _with_interval(name, None, (None, None))
    interval = recall_interval(table[column], table["label"])
    return _with_interval(name, float(table[column].mean()), interval)


def _with_interval(name: str, value: float | None, interval: tuple) -> dict[str, float | None]:
    return {name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]}
