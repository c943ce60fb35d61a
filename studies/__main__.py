"""Run what the table lacks, on the data sets that are given, and print each study's results."""

import sys
from argparse import ArgumentParser
from functools import cache
from pathlib import Path

from pdml.core.console import plain_errors
from stages.paths import WORKSPACE
from studies.measure import manifests, measure
from studies.plan import DATA, STUDIES
from studies.runs import RUNS, Table

if __name__ == "__main__":
    parser = ArgumentParser("python -m studies", description=__doc__)
    parser.add_argument("names", nargs="*", help="all, if none is given")
    for data in DATA:
        parser.add_argument(f"--{data}", type=Path, help="a folder for each class, or a CSV")
    parser.add_argument("--table", type=Path, default=RUNS, help="a new one starts afresh")
    options = parser.parse_args()
    if set(options.names) - set(STUDIES):
        parser.error(f"choose from {', '.join(STUDIES)}")
    splits = cache(lambda data: manifests(getattr(options, data), WORKSPACE.cache))
    with plain_errors():
        for name in options.names or STUDIES:
            while True:  # a round of tuning decides which runs come next
                table = Table(options.table)
                text = STUDIES[name].markdown(name, table)
                if not (runs := [r for r in table.missing.values() if getattr(options, r.data)]):
                    break
                for run in runs:
                    print(*run.key, file=sys.stderr)
                    table.append(
                        run, measure(run, splits(run.data)[run.scored_on], WORKSPACE.cache)
                    )
            print(text, end="\n\n", flush=True)
