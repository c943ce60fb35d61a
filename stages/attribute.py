"""Explain right matches and confident mistakes, and test that the explanations are faithful."""

import pandas as pd

from pdml.core.files import write_json
from pdml.core.runtime import Runtime
from pdml.explain.attribute import Attribution, save_triplets
from pdml.images.manifest import rows_of
from pdml.models.embeddings import Embeddings
from pdml.models.storage import load_network
from stages import paths
from stages.harness import stage

with stage("attribute") as run:
    settings = run.params.attribute
    network = load_network(paths.MODEL)[0].to(Runtime.start(run.params.hardware.device).device)
    attribution = Attribution(network, rows_of(run.images(), "test"))
    items, queries = Embeddings.load(paths.EMBEDDINGS), pd.read_csv(paths.QUERIES, index_col="row")
    save_triplets(attribution.examples(items, queries, settings.examples), paths.EXPLANATIONS)
    write_json(paths.ATTRIBUTION, attribution.faithfulness(settings.pairs, run.params.dataset.seed))
