"""Run what the table lacks, on the data sets that are given, and print each study's results."""

from argparse import ArgumentParser
from pathlib import Path

from pdml.console import plain_errors
from stages.paths import CACHE
from studies.plan import STUDIES
from studies.runner import Runner
from studies.summary import summary
from studies.table import RUNS, Table

if __name__ == "__main__":
    parser = ArgumentParser("python -m studies", description=__doc__)
    parser.add_argument("names", nargs="*", help="all, if none is given")
    parser.add_argument("--birds", type=Path, help="a folder for each class, or a CSV")
    parser.add_argument("--cars", type=Path, help="the same")
    parser.add_argument("--table", type=Path, default=RUNS, help="a new one starts afresh")
    options = parser.parse_args()
    if set(options.names) - set(STUDIES):
        parser.error(f"choose from {', '.join(STUDIES)}")
    with plain_errors():
        table = Table(options.table)
        runners = [Runner(name, getattr(options, name), table, CACHE) for name in ("birds", "cars")]
        for name in options.names or STUDIES:
            print(summary(name, runners), end="\n\n", flush=True)
