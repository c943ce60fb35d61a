"""Files' content hashes, remembered so that an untouched file is not read again."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from pdml.core.files import file_digest, read_json, write_json
from pdml.images.reading import READERS

_SETTLED = 2  # seconds. A file that changes again within its clock's tick keeps its times.


def file_digests(paths: Sequence[str | Path], cache: Path) -> list[str]:
    """Each file's SHA-256, or "" if it cannot be read."""
    memory, started = cache / "hashes.json", time.time()
    known = read_json(memory) if memory.exists() else {}
    names = [str(Path(path).absolute()) for path in paths]
    stamps = {name: _stamp(Path(name)) for name in names}
    new = [name for name, stamp in stamps.items() if known.get(name, [None])[0] != stamp]
    with ThreadPoolExecutor(READERS) as pool:
        progress = tqdm(pool.map(_digest, new), "Hashing", len(new), leave=False, delay=2)
        digests = dict(zip(new, progress, strict=True))
    settled = {
        name: [stamps[name], digest]
        for name, digest in digests.items()
        if digest and stamps[name] and stamps[name][-1] < started - _SETTLED
    }
    if settled:
        write_json(memory, known | settled)
    return [digests[name] if name in digests else known[name][1] for name in names]


def _stamp(path: Path) -> list[float]:
    """Unlike the time of modification, that of the last change cannot be set back by a copy."""
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_size, status.st_ino, status.st_mtime, status.st_ctime]


def _digest(name: str) -> str:
    try:
        return file_digest(Path(name))
    except OSError:
        return ""
