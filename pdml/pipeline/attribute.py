"""The `attribute` stage."""

from pathlib import Path

import pandas as pd

from pdml.confidence.reference import Reference
from pdml.core.files import write_json
from pdml.core.runtime import Runtime
from pdml.evaluation.attribution import Attribution, save_triplets, usual_pairs
from pdml.images.manifest import rows_of
from pdml.network.embeddings import Embeddings
from pdml.network.storage import load_network
from pdml.pipeline.stage import Stage


def attribute(
    run: Stage,
    *,
    manifest: Path,
    model: Path,
    embeddings: Path,
    queries: Path,
    explanations: Path,
    faithfulness: Path,
) -> None:
    """Explain right matches and confident mistakes, and test that the explanations are faithful."""
    settings, table = run.params.attribute, run.images(manifest)
    network, description = load_network(model)
    network.to(Runtime.start(run.params.hardware.device).device)
    attribution = Attribution(network, Reference.stored_in(description), rows_of(table, "test"))
    items, scored = Embeddings.load(embeddings), pd.read_csv(queries, index_col="row")
    save_triplets(attribution.examples(items, scored, settings.examples), explanations)
    pairs = settings.pairs or usual_pairs(len(table))
    write_json(faithfulness, attribution.faithfulness(pairs, run.params.dataset.seed))
