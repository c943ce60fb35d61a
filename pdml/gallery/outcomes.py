"""What a gallery can be calibrated on when the user gives no queries."""

import logging

import numpy as np
import pandas as pd
import torch

from pdml.confidence.evidence import evidence_for
from pdml.confidence.fitting import MIN_QUERIES, Outcomes
from pdml.confidence.records import decode_record
from pdml.core.errors import PdmlError
from pdml.gallery.decisions import decisions, standing
from pdml.gallery.gallery import Gallery
from pdml.gallery.store import LABEL
from pdml.retrieval.task import Task
from pdml.splitting.copies import components

log = logging.getLogger(__name__)

_MAX_QUERIES = 2000


def outcomes_without_queries(gallery: Gallery) -> Outcomes:
    """Those of the review's decisions if there are enough, and otherwise of its own images."""
    if parts := _of_decisions(gallery):
        outcomes = Outcomes.concatenate(parts)
        if outcomes.present >= MIN_QUERIES:
            log.info("The review's decisions are the queries, each with the answer that it had.")
            return outcomes
    log.warning(
        "No queries were given, so the gallery's own images stand in for them. Fresh photographs "
        "will do worse, and a precision is promised only for photographs like these."
    )
    return _of_own_images(gallery)


def _of_decisions(gallery: Gallery) -> list[Outcomes]:
    """A candidate is right if its image now has the decided label, whatever was renamed since."""
    labels = dict(zip(gallery.table["content"].tolist(), gallery.table["label"], strict=True))
    labelled = [each for each in standing(decisions(gallery.folder)) if each.kind == LABEL]
    # The photographs of one sequence share one record.
    records = {each.answer: each.label for each in labelled if each.answer}
    parts = []
    for record, label in list(records.items())[-_MAX_QUERIES:]:
        evidence, candidates = decode_record(record)
        if candidates and candidates[0] in labels:
            is_right = torch.zeros_like(evidence.is_candidate)
            is_right[0, np.flatnonzero([labels.get(each) == label for each in candidates])] = True
            parts.append(Outcomes(evidence, is_right, ~is_right.any(1)))
    return parts


def _of_own_images(gallery: Gallery) -> Outcomes:
    """One image of each sequence is a query, and finds no image of its sequence or its file."""
    table, classes, rows = gallery.table, gallery.classes, np.arange(len(gallery))
    links = []
    for name in ("sequence", "path", "content"):
        firsts = pd.Series(rows).groupby(table[name].to_numpy()).transform("first")
        links.append(np.c_[rows, firsts][table[name] != ""])
    groups = torch.from_numpy(components(len(rows), *links)).long()
    order = np.random.default_rng(0).permutation(len(rows))
    is_repeat = pd.DataFrame({"group": groups[order], "class": classes.numbers[order]}).duplicated()
    queries = torch.from_numpy(order[~is_repeat])
    queries = Task(classes.numbers, groups, queries, torch.from_numpy(rows)).with_matches().queries
    if len(queries) < MIN_QUERIES:
        raise PdmlError(
            f"only {len(queries)} of the gallery's images have another of their label, outside "
            f"their sequence, and calibrating needs {MIN_QUERIES}. Give labelled queries."
        )
    queries = queries[:_MAX_QUERIES]
    items, exclusions = gallery.embeddings[queries], (groups[queries], groups)
    evidence = evidence_for(gallery.model.metric, items, classes, exclusions)
    is_right = classes.numbers[evidence.indices] == classes.numbers[queries, None]
    return Outcomes(evidence, is_right & evidence.is_candidate, torch.zeros_like(is_right[:, 0]))
