"""Scoring a gallery's answers, and calibrating them."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.confidence.fitting import MIN_QUERIES, Outcomes, refit
from pdml.confidence.posterior import Posterior
from pdml.confidence.threshold import (
    cross_validated,
    find_threshold,
    highest_precision,
    least_queries,
)
from pdml.core.errors import PdmlError
from pdml.evaluation.answers import score_answers
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import writing
from pdml.gallery.gallery import Gallery
from pdml.gallery.labelled import LabelledQueries
from pdml.gallery.loading import load_gallery, read_gallery
from pdml.gallery.outcomes import outcomes_without_queries
from pdml.images.manifest import any_file_name

log = logging.getLogger(__name__)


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
    stored = load_gallery(gallery, device)
    posterior = stored.posterior.assuming(absent_share)
    labelled = LabelledQueries.read(Path(queries), stored, skip_unreadable)
    outcomes = labelled.outcomes
    scores, thresholds = score_answers(outcomes.table(posterior).assign(label=labelled.labels))
    highest = None
    if outcomes.present >= MIN_QUERIES:
        highest = highest_precision(cross_validated(stored.model.posterior, outcomes))
    scores |= {"copies": labelled.copies, "threshold": posterior.threshold}
    return scores | {"highest_precision": highest}, thresholds


@any_file_name()
def calibrate(
    queries: str | Path | None = None,
    gallery: str | Path = "gallery",
    *,
    precision: float | None = None,
    threshold: float | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> None:
    """Fit a gallery's probabilities to labelled queries, and set the probability a label needs.

    Args:
        queries: without any, it fits on the review's decisions, or else on the gallery's images.
        precision: the share of given labels that must be right. It is an error if no threshold can
            promise that.
        threshold: that probability, set by hand. Without queries, nothing is fitted.
    """
    if precision is not None and threshold is not None:
        raise PdmlError("give either --precision or --threshold, not both")
    if precision is not None and not 0 < precision < 1:
        raise PdmlError(f"--precision must lie between 0 and 1, such as 0.9, not {precision:g}")
    if threshold is not None and not 0 <= threshold < 1:
        raise PdmlError(f"--threshold must be from 0 to below 1, such as 0.8, not {threshold:g}")
    stored = read_gallery(Path(gallery), device)
    if queries is None and threshold is not None:
        calibration = stored.calibration or Calibration(stored.posterior)
    else:
        calibration = _fitted(stored, queries, precision, skip_unreadable)
    if threshold is not None:
        posterior = replace(calibration.posterior, threshold=threshold)
        calibration = replace(calibration, posterior=posterior, precision=None)
    with writing(Path(gallery)) as store:
        if store.fact("model") != stored.model.identity:
            raise PdmlError("the gallery moved to another model meanwhile: calibrate it again")
        calibration.save(store)
    promise = f"A precision of {precision:g} is" if precision else "No precision is"
    needed = calibration.posterior.threshold
    log.info("A label now needs a probability of %.3f. %s promised.", needed, promise)


def _fitted(
    gallery: Gallery, queries: str | Path | None, precision: float | None, skip_unreadable: bool
) -> Calibration:
    if queries is None:
        outcomes = outcomes_without_queries(gallery)
    else:
        outcomes = LabelledQueries.read(Path(queries), gallery, skip_unreadable).outcomes
    if outcomes.present < MIN_QUERIES:
        raise PdmlError(
            f"calibrating needs at least {MIN_QUERIES} queries of the gallery's classes, and there "
            f"are {outcomes.present}. Copies, and the photographs of one sequence, count once."
        )
    start, threshold = gallery.model.posterior, Posterior.threshold
    if precision is not None:
        threshold = _threshold_for(precision, start, outcomes)
    posterior = replace(refit(start, outcomes), threshold=threshold)
    log.info("The probabilities were fitted to %d queries.", len(outcomes))
    if precision is not None:
        answered = 100 * outcomes.table(posterior)["answered"].mean()
        log.info("%.0f%% of them reach the threshold for this precision.", answered)
        if not outcomes.has_strangers:
            log.warning(
                "Hardly any query is of a class that the gallery lacks, so the precision is "
                "promised only for queries like these. Add some, if they will come up in use."
            )
    return Calibration.of(posterior, precision, gallery.table)


def _threshold_for(precision: float, start: Posterior, outcomes: Outcomes) -> float:
    answers = cross_validated(start, outcomes)
    if (threshold := find_threshold(answers, precision)) is not None:
        return threshold
    highest, needed = highest_precision(answers), least_queries(precision)
    advice = f"The highest that they can promise is --precision {highest:g}. " if highest else ""
    if outcomes.present < needed:
        advice += (
            f"It needs at least {needed} queries of the gallery's classes, all of them right. "
        )
    raise PdmlError(
        f"these {len(outcomes)} queries cannot promise a precision of {precision:g}. {advice}More "
        "queries may show a higher one, and --threshold sets a threshold with no promise. The "
        "gallery is left as it was."
    )
