"""Files' content hashes, remembered so that an untouched file is not read again."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pdml.core.files import file_digest, read_json, write_json
from pdml.core.progress import progress
from pdml.images.reading import READERS

_FINE_TICK, _COARSE_TICK = 0.02, 2  # seconds, of file systems with and without fractions of one


def file_digests(paths: Sequence[str | Path], cache: Path) -> list[str]:
    """Each file's SHA-256, or "" if it cannot be read."""
    memory = cache / "hashes.json"
    known = read_json(memory) if memory.exists() else {}
    names = [str(Path(path).absolute()) for path in paths]
    stamps = {name: stamp_of(name) for name in names}
    digests = read_digests([name for name in stamps if known.get(name, [None])[0] != stamps[name]])
    if new := {
        name: [stamps[name], each] for name, each in digests.items() if each and stamps[name]
    }:
        write_json(memory, known | new)
    return [digests[name] if name in digests else known[name][1] for name in names]


def read_digests(names: Sequence[str]) -> dict[str, str]:
    """`file_digests` by name, with no memory."""
    with ThreadPoolExecutor(READERS) as pool:
        hashes = progress(pool.map(_digest, names), "Hashing", len(names))
        return dict(zip(names, hashes, strict=True))


def stamp_of(name: str) -> str:
    """What changes whenever the file does, or "" if it is missing or has only just been written.

    A file that changes again within its clock's tick keeps its times. Unlike the time of
    modification, that of the last change cannot be set back by a copy.
    """
    try:
        status = Path(name).stat()
    except OSError:
        return ""
    tick = _FINE_TICK if status.st_mtime % 1 else _COARSE_TICK
    if abs(time.time() - status.st_ctime) < tick:
        return ""
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def size_in(stamp: str) -> int:
    return int(stamp.split()[0])


def _digest(name: str) -> str:
    try:
        return file_digest(Path(name))
    except OSError:
        return ""
