"""The `plot` stage."""

from datetime import date
from pathlib import Path

import pandas as pd

from pdml.core.files import read_json
from pdml.core.spreadsheet import write_spreadsheet
from pdml.evaluation.attribution import load_triplets
from pdml.evaluation.wrong_labels import read_suspects
from pdml.images.manifest import read_table, rows_of
from pdml.pipeline.stage import Stage
from pdml.report.figures import write_figures
from pdml.report.page import summary, write_page
from pdml.report.results import Results


def plot(
    run: Stage,
    *,
    manifest: Path,
    audit: Path,
    history: Path,
    metrics: Path,
    facts: Path,
    queries: Path,
    suspects: Path,
    explanations: Path,
    faithfulness: Path,
    mistakes: Path,
    figures: Path,
    page: Path,
) -> None:
    """Draw the figures, gather them in one page, and print how the run went."""
    run.images(manifest)  # fails if an image has changed since it was scored
    findings = read_json(audit)
    findings["final_model"] = "all" if run.params.is_refitted(findings) else "same"
    results = Results(
        project=run.workspace.project.resolve().name,
        date=date.today(),
        params=run.params.model_dump(exclude={"check", "hardware"}),
        audit=findings,
        history=pd.read_csv(history),
        metrics=read_json(metrics),
        facts=read_json(facts),
        test=rows_of(read_table(manifest), "test"),
        queries=pd.read_csv(queries, index_col="row"),
        suspects=read_suspects(suspects),
        root=run.root(),
        triplets=load_triplets(explanations),
        faithfulness=read_json(faithfulness),
    )
    write_spreadsheet(results.mistake_table(), mistakes)
    write_page(results, write_figures(results, figures), page)
    print(summary(results))
    print(f"Open {page} for the report. The figures are in {figures}, the numbers in {metrics}.")
