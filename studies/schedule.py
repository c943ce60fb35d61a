"""Running what a table of runs lacks, in several processes."""

import os
import sys
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

import pandas as pd
from loky import get_reusable_executor

from pdml.core.errors import PdmlError
from studies.measure import measure
from studies.runs import Run, Table
from studies.study import Study


def complete(
    studies: list[Study],
    path: Path,
    data: Collection[str],
    manifests: Callable[[str], dict[str, pd.DataFrame]],
    cache: Path,
    jobs: int,
) -> None:
    """Add the studies' missing runs on these data sets to the table at `path`, `jobs` at a time.

    Tuning goes first and then one seed after another, so an interrupted study has equal arms. If
    a run fails, the others still finish.
    """
    threads = max(1, (os.cpu_count() or 1) // jobs)
    pool = get_reusable_executor(jobs, timeout=3600, env={"OMP_NUM_THREADS": str(threads)})
    running: dict[Future, Run] = {}
    started, failures = set[tuple](), []
    while True:
        table = Table(path)
        for study in studies:  # a finished round of tuning decides which runs come next
            study.tables(table)
        waiting = [r for key, r in table.missing.items() if r.data in data and key not in started]
        waiting.sort(key=lambda run: (run.scored_on == "test", run.seed))
        for run in waiting[: jobs - len(running)]:
            print("starting", *run.key, file=sys.stderr)
            manifest = manifests(run.data)[run.scored_on]
            running[pool.submit(measure, run, manifest, cache, None if jobs == 1 else 0)] = run
            started.add(run.key)
        if not running:
            break
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            run = running.pop(future)
            if error := future.exception():
                failures.append(f"{' '.join(map(str, run.key))}: {error!r}")
                print("failed", failures[-1], error.__cause__, file=sys.stderr)
            else:
                table.append(run, future.result())
    if failures:
        raise PdmlError("\n".join(["these runs failed:", *failures]))
