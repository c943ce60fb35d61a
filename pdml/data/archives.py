"""Unpack zip and tar archives, whole or not at all, and never outside their folder."""

import lzma
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from tqdm import tqdm

from pdml.errors import PdmlError
from pdml.files import atomic, file_digest

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


def require_archive(path: Path) -> None:
    """Refuse a file that is not an archive. A web page is the usual impostor."""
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


def unpack(archive: Path, folder: Path) -> None:
    """Unpack `archive` as the new `folder`."""
    try:
        require_archive(archive)
        with atomic(folder) as partial:
            partial.mkdir()
            # Tar comes first: one that holds a zip file can pass for a zip file.
            (_untar if tarfile.is_tarfile(archive) else _unzip)(archive, partial)
    except tarfile.FilterError as error:
        raise PdmlError(
            f"Cannot unpack {archive}: {error.tarinfo.name} is a special file, or points outside "
            "the archive's folder. Make an archive of plain files."
        ) from error
    except UnicodeDecodeError as error:
        raise PdmlError(
            f"Cannot unpack {archive}: its file names are not UTF-8. "
            "Unpack it yourself and set dataset.path to the folder."
        ) from error
    except (*_DAMAGE, PdmlError, OSError, RuntimeError) as error:
        raise PdmlError(
            f"Cannot unpack {archive}: {error}. "
            "Get a new copy, or unpack it yourself and set dataset.path to the folder."
        ) from error


def unpack_once(archive: Path, cache: Path) -> Path:
    """The folder under `cache` that holds `archive` unpacked, from an earlier call if possible."""
    folder = cache / file_digest(archive)[:16]
    if not folder.is_dir():
        try:
            unpack(archive, folder)
        except PdmlError:
            if not folder.is_dir():  # Otherwise an experiment running beside this one was first.
                raise
    return folder


def _untar(archive: Path, folder: Path) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise PdmlError("unpacking tar files safely needs Python 3.11.4 or later")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, tqdm(tar, desc="Unpacking", unit="file"), filter="data")
        # Read on: tarfile stops before gzip's checksum, and takes a cut header for the end.
        while tar.fileobj.read(2**20):
            pass
        if tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE:
            raise PdmlError("it is cut short")


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
        for member in tqdm(zipped.infolist(), desc="Unpacking", unit="file"):
            # Some Windows tools separate folders with backslashes.
            member.filename = member.filename.replace("\\", "/")
            if ".." in PureWindowsPath(member.filename).parts:
                raise PdmlError(f"{member.filename} points outside the archive's folder")
            zipped.extract(member, folder)
