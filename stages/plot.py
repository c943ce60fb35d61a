"""Draw the figures, gather them in one page, and say how the run went."""

import pandas as pd

from pdml.confidence.suspects import read_suspects
from pdml.core.files import read_json
from pdml.explain.attribute import load_triplets
from pdml.images.manifest import rows_of
from pdml.report.figures import write_figures
from pdml.report.page import write_page
from pdml.report.results import Results
from stages import paths
from stages.harness import stage

with stage("plot") as run:
    results = Results(
        params=run.params.model_dump(exclude={"check", "hardware"}),
        audit=read_json(paths.AUDIT),
        history=pd.read_csv(paths.HISTORY),
        metrics=read_json(paths.METRICS),
        facts=read_json(paths.EVALUATION),
        test=rows_of(run.images(), "test"),
        queries=pd.read_csv(paths.QUERIES, index_col="row"),
        suspects=read_suspects(paths.SUSPECTS),
        root=run.root(),
        triplets=load_triplets(paths.EXPLANATIONS),
        faithfulness=read_json(paths.ATTRIBUTION),
    )
    write_page(results, write_figures(results, paths.FIGURES), paths.PAGE)
    print(results.summary())
    print(f"Open {paths.PAGE} for the report.", end=" ")
    print(f"The figures are in {paths.FIGURES}, the numbers in {paths.METRICS}.")
