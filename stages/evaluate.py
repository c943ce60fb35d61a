"""Score retrieval and confidence on the test set."""

from pdml.pipeline.evaluate import evaluate
from pdml.pipeline.stage import stage
from stages import paths

if __name__ == "__main__":
    with stage("evaluate", paths.WORKSPACE) as run:
        evaluate(
            run,
            manifest=paths.MANIFEST,
            audit=paths.AUDIT,
            model=paths.HELD_OUT_MODEL,
            embeddings=paths.EMBEDDINGS,
            untrained=paths.UNTRAINED,
            suspects=paths.SUSPECTS,
            summary=paths.SUMMARY,
            metrics=paths.METRICS,
            facts=paths.EVALUATION,
            queries=paths.QUERIES,
            classes=paths.CLASSES,
            wrong_labels=paths.WRONG_LABELS,
        )
