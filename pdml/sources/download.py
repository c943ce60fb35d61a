"""Download an archive with progress, retries and mirrors. A bad or half file is never kept."""

import ftplib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pooch
import requests
from pooch.downloaders import choose_downloader

from pdml.core.errors import PdmlError, is_full_disk
from pdml.sources.archives import require_archive

RETRIES = 2


class Mirror(NamedTuple):
    url: str
    md5: str | None = None
    """None where no sum is published."""


def download(mirrors: Sequence[Mirror], archive: Path) -> Path:
    """Fetch `archive` from the first mirror that gives a good copy, unless it is there already."""
    if archive.is_file():
        return archive
    failures = []
    for mirror in mirrors:
        try:
            _fetch(mirror, archive)
        except (OSError, ValueError, EOFError, ftplib.Error) as error:
            if is_full_disk(error):
                raise
            failures.append(f"\n  {mirror.url}: {_explain(error)}")
        else:
            return archive
    raise PdmlError(
        f"Could not download {archive.name}. Fetch it another way, then save it as {archive} "
        f"or set dataset.path to it.{''.join(failures)}"
    )


def _fetch(mirror: Mirror, archive: Path) -> None:
    fetcher = pooch.create(
        path=archive.parent,
        base_url="",
        registry={archive.name: mirror.md5 and f"md5:{mirror.md5}"},
        urls={archive.name: mirror.url},
        retry_if_failed=RETRIES,
    )
    fetcher.fetch(archive.name, downloader=_download_archive)


def _download_archive(url: str, partial: str, fetcher: pooch.Pooch) -> None:
    """Check the file while it is still pooch's temporary one, since some mirrors have no sum."""
    choose_downloader(url, progressbar=sys.stderr.isatty())(url, partial, fetcher)
    require_archive(Path(partial))


def _explain(error: Exception) -> str:
    match error:
        case requests.HTTPError(response=requests.Response(status_code=status)):
            return f"the server answered {status}"
        case requests.RequestException():
            return "the connection failed"
        case ValueError() if "hash" in str(error):
            return "the file's MD5 sum is not the published one"
        case _:
            return str(error)
