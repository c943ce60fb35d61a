"""Run what the studies lack, on the data sets that are given, and print their tables."""

from argparse import ArgumentParser
from functools import cache
from pathlib import Path

from pdml.core.console import plain_errors
from pdml.sources.benchmarks import BENCHMARKS
from stages.paths import WORKSPACE
from studies.measure import manifests
from studies.plan import DATA, STUDIES
from studies.runs import RUNS, Table
from studies.schedule import complete


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m studies", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(STUDIES)}; all by default")
    for data in DATA:
        parser.add_argument(f"--{data}", type=Path, help="a folder for each class, or a CSV")
    for data in BENCHMARKS:
        parser.add_argument(f"--{data}", type=Path, help="the benchmark's archive or folder")
    parser.add_argument("--table", type=Path, default=RUNS, help="a new file starts afresh")
    parser.add_argument("--jobs", type=int, default=1, help="how many runs train at once")
    options = parser.parse_args(arguments)
    if set(options.names) - set(STUDIES):
        parser.error(f"choose from {', '.join(STUDIES)}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    studies = {name: STUDIES[name] for name in options.names or STUDIES}
    sources = {data: path for data in [*DATA, *BENCHMARKS] if (path := getattr(options, data))}
    if unused := set(sources).difference(*(study.data for study in studies.values())):
        parser.error(f"{', '.join(studies)} does not use --{min(unused)}")
    splits = cache(lambda data: manifests(data, sources[data], WORKSPACE.cache))
    with plain_errors():
        complete([*studies.values()], options.table, sources, splits, WORKSPACE.cache, options.jobs)
    for name, study in studies.items():
        print(f"## {name}", *study.tables(Table(options.table)), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main()
