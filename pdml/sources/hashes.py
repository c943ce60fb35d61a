"""Files' content hashes, remembered so that an untouched file is not read again."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pdml.core.files import file_digest, read_json, write_json
from pdml.core.progress import progress
from pdml.images.reading import READERS

_FINE_TICK, _COARSE_TICK = 0.02, 2  # seconds, of file systems with and without fractions of one


def file_digests(paths: Sequence[str | Path], cache: Path) -> list[str]:
    """Each file's SHA-256, or "" if it cannot be read. They are remembered in `cache`."""
    memory = cache / "hashes.json"
    known = read_json(memory) if memory.exists() else {}
    names = [str(Path(path).absolute()) for path in paths]
    hashes = stamped_hashes(names, [known.get(name, ("", "")) for name in names])
    latest = {name: list(pair) for name, pair in zip(names, hashes, strict=True) if all(pair)}
    if known | latest != known:
        write_json(memory, known | latest)
    return [sha256 for _, sha256 in hashes]


def stamped_hashes(
    names: Sequence[str],
    known: Sequence[tuple[str, str]],
    derive: Callable[[int, str], str] = lambda _, sha256: sha256,
) -> list[tuple[str, str]]:
    """Each file's stamp and hash. A file is read only if its `known` stamp is out of date.

    Args:
        derive: makes the hash from the row's number and the file's SHA-256. The hash of a file
            that cannot be read is "".
    """
    stamps = list(map(stamp_of, names))
    hashes = [
        old if now and now == then else "" for now, (then, old) in zip(stamps, known, strict=True)
    ]
    stale = [row for row, each in enumerate(hashes) if not each]
    files = list({names[row]: None for row in stale})
    with ThreadPoolExecutor(READERS) as pool:
        digests = progress(pool.map(_digest, files), "Hashing", len(files))
        read = dict(zip(files, digests, strict=True))
    for row in stale:
        hashes[row] = read[names[row]] and derive(row, read[names[row]])
    return list(zip(stamps, hashes, strict=True))


def stamp_of(name: str) -> str:
    """A file's size, inode and times, or "" if it is missing.

    It includes the ctime because, unlike the mtime, a copy cannot set that back. A file that
    changes twice within one tick of the file system's clock keeps its times, so one that has only
    just been written gets a stamp that no later one equals.
    """
    try:
        status = Path(name).stat()
    except OSError:
        return ""
    tick = _FINE_TICK if status.st_mtime % 1 else _COARSE_TICK
    if abs(time.time() - status.st_ctime) < tick:
        return f"{status.st_size} fresh at {time.time_ns()}"
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(name: str) -> str:
    try:
        return file_digest(Path(name))
    except OSError:
        return ""
