"""Explain right matches and confident mistakes, and test that the explanations are faithful."""

import pandas as pd

from pdml.confidence.reference import Reference
from pdml.core.files import write_json
from pdml.core.runtime import Runtime
from pdml.explain.attribute import Attribution, save_triplets, usual_pairs
from pdml.images.manifest import rows_of
from pdml.models.embeddings import Embeddings
from pdml.models.storage import load_network
from stages import paths
from stages.harness import stage

with stage("attribute") as run:
    settings, manifest = run.params.attribute, run.images()
    network, description = load_network(paths.MODEL)
    network.to(Runtime.start(run.params.hardware.device).device)
    attribution = Attribution(network, Reference.stored_in(description), rows_of(manifest, "test"))
    items, queries = Embeddings.load(paths.EMBEDDINGS), pd.read_csv(paths.QUERIES, index_col="row")
    save_triplets(attribution.examples(items, queries, settings.examples), paths.EXPLANATIONS)
    pairs = settings.pairs or usual_pairs(len(manifest))
    write_json(paths.ATTRIBUTION, attribution.faithfulness(pairs, run.params.dataset.seed))
