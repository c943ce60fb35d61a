"""The gallery that the server answers from, kept as it is on disk."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from fastapi import HTTPException

from pdml.core.errors import PdmlError
from pdml.gallery.database import revision
from pdml.gallery.gallery import Gallery
from pdml.gallery.loading import load_gallery

T = TypeVar("T")


class Service:
    """Requests take turns on one thread: each uses all the cores, and may hold a large image."""

    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device, self._thread = folder, device, ThreadPoolExecutor(1)
        self._gallery: Gallery | None = None
        self._revision: str | None = None
        self._thread.submit(self._current).result()

    async def run(self, work: Callable[[Gallery], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(lambda: work(self._available())))

    def _available(self) -> Gallery:
        try:
            return self._current()
        except PdmlError as error:
            raise HTTPException(503, str(error)) from error

    def _current(self) -> Gallery:
        latest = revision(self.folder)
        if self._gallery is None or latest != self._revision:
            self._gallery = None  # so that the old and the new are not in memory together
            self._gallery, self._revision = load_gallery(self.folder, self.device), latest
        return self._gallery
