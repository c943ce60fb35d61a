"""Explain right matches and confident mistakes, and test that the explanations are faithful."""

from pdml.pipeline.attribute import attribute
from pdml.pipeline.stage import stage
from stages import paths

if __name__ == "__main__":
    with stage("attribute", paths.WORKSPACE) as run:
        attribute(
            run,
            manifest=paths.MANIFEST,
            model=paths.HELD_OUT_MODEL,
            embeddings=paths.EMBEDDINGS,
            queries=paths.QUERIES,
            explanations=paths.EXPLANATIONS,
            faithfulness=paths.ATTRIBUTION,
        )
