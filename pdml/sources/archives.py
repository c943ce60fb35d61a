"""Unpack zip and tar archives, whole or not at all, and never outside their folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from pdml.core.errors import PdmlError
from pdml.core.files import atomic, file_digest
from pdml.core.progress import progress
from pdml.sources.hashes import file_digests

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_GROWTH, ALWAYS_ALLOWED = 100, 10**9
"""An archive may unpack to this many times its size, or to this many bytes."""
T = TypeVar("T")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


def require_archive(path: Path) -> None:
    """Refuse a file that is not an archive, such as the web page of a failed download."""
    with path.open("rb") as file:
        start = file.read(512)
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise PdmlError("it is a web page, not an archive")
    try:
        recognised = tarfile.is_tarfile(path) or zipfile.is_zipfile(path)
    except _DAMAGE:
        recognised = False
    if not recognised:
        raise PdmlError("it is not a whole zip or tar archive")


def unpack_once(archive: Path, cache: Path) -> Path:
    """The folder under `cache` that holds `archive` unpacked. It replaces an older version's."""
    [sha256] = file_digests([archive], cache)
    folder = cache / "unpacked" / archive.name / (sha256 or file_digest(archive))[:16]
    if not folder.is_dir():
        for older in set(folder.parent.glob("[!.]*")) - {folder}:
            shutil.rmtree(older)
        try:
            _unpack(archive, folder)
        except OSError:
            if not folder.is_dir():  # Otherwise an experiment running beside this one was first.
                raise
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    try:
        require_archive(archive)
        with atomic(folder) as partial:
            partial.mkdir()
            # Tar comes first: one that holds a zip file can be mistaken for a zip file.
            (_untar if tarfile.is_tarfile(archive) else _unzip)(archive, partial)
    except _TooLargeError as error:
        raise PdmlError(f"Cannot unpack {archive}: {error}.") from None
    except tarfile.FilterError as error:
        raise PdmlError(
            f"Cannot unpack {archive}: {error.tarinfo.name} is a special file, or points outside "
            "the archive's folder. Make an archive of plain files."
        ) from error
    except (*_DAMAGE, PdmlError, OSError, RuntimeError) as error:
        if getattr(error, "errno", None):  # the system's, such as a full disk
            raise
        raise PdmlError(
            f"Cannot unpack {archive}: {error}. "
            "Get a new copy, or unpack it yourself and set dataset.path to the folder."
        ) from error


class _TooLargeError(Exception):
    """The archive is whole, but must not be unpacked."""


def _within_room(
    members: Iterable[T], size: Callable[[T], int], archive: Path, folder: Path
) -> Iterator[T]:
    """Yield the members, and raise an error once their declared sizes exceed the limit."""
    limit = max(ALWAYS_ALLOWED, MAX_GROWTH * archive.stat().st_size)
    free, total = shutil.disk_usage(folder).free, 0
    for member in members:
        total += max(size(member), 1024)
        if total > limit:
            raise _TooLargeError(
                f"it would grow past the limit of {MAX_GROWTH} times its size, which photographs "
                "do not. If you trust it, unpack it yourself and set dataset.path to the folder"
            )
        if total > free:
            raise _TooLargeError(f"it needs more than the {free / 1e9:.1f} GB free on the disk")
        yield member


def _untar(archive: Path, folder: Path) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise PdmlError("unpacking tar files safely needs Python 3.11.4 or later")
    with tarfile.open(archive) as tar:
        members = _within_room(tar, lambda member: member.size, archive, folder)
        tar.extractall(folder, progress(members, desc="Unpacking", unit="file"), filter="data")
        # Read on: tarfile stops before gzip's checksum, and takes a cut header for the end.
        while tar.fileobj.read(2**20):
            pass
        if tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE:
            raise PdmlError("it is cut short")


def _unzip(archive: Path, folder: Path) -> None:
    try:
        zipped = zipfile.ZipFile(archive, metadata_encoding="utf-8")  # macOS does not mark it
    except UnicodeDecodeError:
        zipped = zipfile.ZipFile(archive)  # the format's own code page, which Windows writes
    with zipped:
        members = _within_room(zipped.infolist(), lambda member: member.file_size, archive, folder)
        for member in progress(list(members), desc="Unpacking", unit="file"):
            # Some Windows tools separate folders with backslashes.
            member.filename = member.filename.replace("\\", "/")
            if ".." in PureWindowsPath(member.filename).parts:
                raise PdmlError(f"{member.filename} points outside the archive's folder")
            zipped.extract(member, folder)
