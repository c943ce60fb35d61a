"""Score retrieval and confidence on the test set."""

from pdml.confidence.posterior import Posterior
from pdml.confidence.suspects import read_suspects
from pdml.core.files import read_json, write_json
from pdml.core.runtime import Runtime
from pdml.evaluation.evaluate import evaluate
from pdml.evaluation.spreadsheet import write_spreadsheet
from pdml.images.manifest import read_table, rows_of, write_table
from pdml.models.embeddings import Embeddings
from pdml.models.storage import load_network
from stages import paths
from stages.harness import stage

with stage("evaluate") as run:
    network, description = load_network(paths.MODEL)
    result = evaluate(
        rows_of(read_table(paths.MANIFEST), "test"),
        Embeddings.load(paths.EMBEDDINGS),
        Embeddings.load(paths.UNTRAINED).vectors,
        network.graph.to(Runtime.start(run.params.hardware.device).device).metric(),
        Posterior.stored_in(description),
        **run.params.evaluate.model_dump(),
    )
    held_out = read_json(paths.AUDIT)["held_out"]
    metrics = {name: value and round(value, 6) for name, value in result.metrics.items()}
    write_json(paths.METRICS, metrics | {"held_out": int(held_out != "nothing")})
    write_json(paths.EVALUATION, result.facts)
    write_table(result.queries.reset_index(names="row"), paths.QUERIES)
    write_spreadsheet(result.classes, paths.CLASSES)
    write_spreadsheet(read_suspects(paths.SUSPECTS), paths.WRONG_LABELS)
