"""The work behind the routes: the gallery as it is on disk, and the threads that use it."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import BinaryIO, TypeVar

from fastapi import HTTPException

from pdml.core.errors import PdmlError
from pdml.gallery.gallery import Gallery
from pdml.gallery.loading import Follower
from pdml.images.reading import Box
from pdml.model.answers import Answer

T = TypeVar("T")

BATCH = 16
"""The most images that are searched for together."""


@dataclass(frozen=True)
class Search:
    """One request: photographs of one thing."""

    files: list[BinaryIO]
    boxes: list[Box | None]
    k: int
    absent_share: float | None
    result: Future[tuple[Gallery, Answer]] = field(default_factory=Future)


class Service:
    """The model runs on one thread, since it uses every core. Thumbnails have their own threads."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._waiting = follower, deque[Search]()
        self._model_thread, self._image_threads = ThreadPoolExecutor(1), ThreadPoolExecutor(3)
        # A gallery that cannot be loaded stops the command. If another thread loaded it, OpenMP
        # would keep idle workers for that thread, and the model's would sleep between layers.
        self._model_thread.submit(follower.current).result()

    def gallery(self) -> Gallery:
        try:
            return self._follower.current()
        except PdmlError as error:
            raise HTTPException(503, str(error)) from error

    async def with_model(self, work: Callable[[Gallery], T]) -> T:
        return await asyncio.wrap_future(self._model_thread.submit(lambda: work(self.gallery())))

    async def with_images(self, work: Callable[[Gallery], T]) -> T:
        return await asyncio.wrap_future(self._image_threads.submit(lambda: work(self.gallery())))

    async def search(self, search: Search) -> tuple[Gallery, Answer]:
        """An answer, and the state of the gallery that gave it."""
        self._waiting.append(search)
        self._model_thread.submit(self._answer_waiting)
        return await asyncio.wrap_future(search.result)

    def _answer_waiting(self) -> None:
        """Answer, as one batch, the searches that arrived while the model was busy."""
        batch: list[Search] = []
        while self._waiting and _fits(self._waiting[0], batch):
            if (search := self._waiting.popleft()).result.set_running_or_notify_cancel():
                batch.append(search)
        if not batch:
            return
        try:
            gallery = self.gallery()
            answers = _answer_together(gallery, batch)
        except Exception as error:  # each request reports it
            for search in batch:
                search.result.set_exception(error)
        else:
            for search, answer in zip(batch, answers, strict=True):
                search.result.set_result((gallery, answer))


def _fits(search: Search, batch: list[Search]) -> bool:
    size = sum(len(each.files) for each in [*batch, search])
    return not batch or (size <= BATCH and search.absent_share == batch[0].absent_share)


def _answer_together(gallery: Gallery, batch: list[Search]) -> list[Answer]:
    """An answer for each search. If one of its files is unreadable, that answer has an `error`."""
    owners = [number for number, search in enumerate(batch) for _ in search.files]
    answers = gallery.query(
        [file.read() for search in batch for file in search.files],
        max(search.k for search in batch),
        absent_share=batch[0].absent_share,
        boxes=[box for search in batch for box in search.boxes],
        sequences=list(map(str, owners)),
        skip_unreadable=True,
    )
    errors_last = sorted(answers, key=lambda answer: answer.error is not None)
    found = {owners[answer.positions[0]]: answer for answer in errors_last}
    return [replace(found[n], matches=found[n].matches[: each.k]) for n, each in enumerate(batch)]
