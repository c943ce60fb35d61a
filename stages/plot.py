"""Draw the figures, gather them in one page, and print how the run went."""

from pdml.pipeline.plot import plot
from pdml.pipeline.stage import stage
from stages import paths

if __name__ == "__main__":
    with stage("plot", paths.WORKSPACE) as run:
        plot(
            run,
            manifest=paths.MANIFEST,
            audit=paths.AUDIT,
            history=paths.HISTORY,
            metrics=paths.METRICS,
            facts=paths.EVALUATION,
            queries=paths.QUERIES,
            suspects=paths.SUSPECTS,
            explanations=paths.EXPLANATIONS,
            faithfulness=paths.ATTRIBUTION,
            mistakes=paths.REPORTS / "mistakes.csv",
            figures=paths.FIGURES,
            page=paths.PAGE,
        )
