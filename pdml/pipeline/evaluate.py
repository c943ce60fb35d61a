"""The `evaluate` stage."""

from pathlib import Path

from pdml.confidence.posterior import Posterior
from pdml.core.files import read_json, write_json
from pdml.core.runtime import Runtime
from pdml.core.spreadsheet import write_spreadsheet
from pdml.evaluation.evaluate import evaluate_test_set
from pdml.evaluation.wrong_labels import read_suspects
from pdml.images.manifest import read_table, rows_of, write_table
from pdml.network.embeddings import Embeddings
from pdml.network.storage import load_network
from pdml.pipeline.stage import Stage

HEADLINE = (
    *("recall@1", "map@r", "global_recall@1", "untrained_recall@1", "untrained_map@r"),
    *("accuracy_1_image", "accuracy_5_images", "accuracy_with_absent"),
    *("unknown_auroc", "confidence_auroc", "confidence_ece", "held_out"),
)
"""The metrics that DVC shows. `metrics.json` has all of them."""


def evaluate(
    run: Stage,
    *,
    manifest: Path,
    audit: Path,
    model: Path,
    embeddings: Path,
    untrained: Path,
    suspects: Path,
    summary: Path,
    metrics: Path,
    facts: Path,
    queries: Path,
    classes: Path,
    wrong_labels: Path,
) -> None:
    """Score retrieval and confidence on the test set."""
    network, description = load_network(model)
    metric = network.to(Runtime.start(run.params.hardware.device).device).metric()
    result = evaluate_test_set(
        rows_of(read_table(manifest), "test"),
        Embeddings.load(embeddings),
        Embeddings.load(untrained).vectors,
        metric,
        Posterior.stored_in(description),
        **run.params.evaluate.model_dump(),
    )
    rounded = {name: value and round(value, 6) for name, value in result.metrics.items()}
    rounded["held_out"] = int(read_json(audit)["held_out"] != "nothing")
    write_json(metrics, rounded)
    write_json(summary, {name: rounded.get(name) for name in HEADLINE})
    patch_weight = metric.matcher.weight if metric.matcher else None
    if description["params"]["patches"]["enabled"] and network.architecture.pooling == "token_avg":
        patch_weight = patch_weight or 0  # 0 means that validation dropped the patch head
    write_json(facts, result.facts | {"patch_weight": patch_weight})
    write_table(result.queries.reset_index(names="row"), queries)
    write_spreadsheet(result.classes, classes)
    write_spreadsheet(read_suspects(suspects), wrong_labels)
