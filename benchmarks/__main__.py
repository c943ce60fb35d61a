"""Run the benchmarks: `python -m benchmarks [NAME...] [--model DIR] [--images DIR]`."""

from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks import (
    confidence,
    data,
    gallery,
    interfaces,
    kappa,
    places,
    search,
    server,
    training,
)
from pdml.core.files import read_json

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="all, if none is given")
    parser.add_argument("--model", type=Path, default=Path("data/model"), help="to search with")
    parser.add_argument("--images", type=Path, help="to search; else the pipeline's")
    options = parser.parse_args()
    if options.images is None and (root := Path("data/root.json")).exists():
        options.images = Path(read_json(root))
    with_model = [search.all_pairs, search.no_pruning, search.large, search.one_query]
    with_model += [gallery.gallery, gallery.following, gallery.reindex]
    with_model += [server.one_client, server.clients, server.under_change, server.review]
    with_model += [interfaces.commands, interfaces.embedding, interfaces.indexing, places.places]
    with_model += [interfaces.large_files, interfaces.explaining, interfaces.querying]
    benchmarks = {
        "loss": training.loss,
        "avsl_memory": partial(training.all_proxies, "none"),
        "joined_memory": partial(training.all_proxies, "el_nivmf"),
        "step": training.step,
        "kappa": partial(kappa.kappa, options.model),
        "confidence": partial(confidence.confidence, options.model),
        **{run.__name__: partial(run, options.model, options.images) for run in with_model},
        **{run.__name__: run for run in [data.metrics, data.split]},
    }
    if set(options.names) - set(benchmarks):
        parser.error(f"choose from {', '.join(benchmarks)}")
    for name in options.names or benchmarks:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # for its own peak memory
            print(f"{name}: {process.submit(benchmarks[name]).result()}", flush=True)
