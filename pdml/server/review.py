"""The routes behind the page of `pdml review`. They all need the token."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, FastAPI, HTTPException, Query, Response
from PIL import Image
from pydantic import BaseModel, Field

from pdml.gallery.decisions import AlreadyDecided
from pdml.gallery.gallery import Gallery
from pdml.gallery.review import Review
from pdml.gallery.review_piles import sure_piles, unmatched_piles
from pdml.gallery.review_reading import Encounter
from pdml.images.reading import Box, read_image
from pdml.model.answers import Answer
from pdml.report.explanation import explanation_html
from pdml.server.app import AsciiJSON, guarded_app
from pdml.server.images import jpeg_response, stored_image
from pdml.server.service import Service

_WINDOW = 200  # pending encounters that are sorted into piles at once
_EXAMPLES = 5  # images of a candidate

Share = Annotated[float, Field(ge=0, le=1)]
Shares = tuple[Share, Share, Share, Share] | None
"""A drawn box: left, top, right and bottom, as shares of the photograph's sides."""


class Chosen(BaseModel):
    key: str | None = None
    box: Shares = None
    label: str | None = None


def make_review_app(review: Review, token: str) -> FastAPI:
    app = guarded_app("review.html", token)
    router = APIRouter(prefix="/review", default_response_class=AsciiJSON, include_in_schema=False)
    _add_reading(router, review)
    _add_images(router, review, Service(review.follower))
    _add_writing(router, review)
    app.include_router(router)
    return app


def _add_reading(router: APIRouter, review: Review) -> None:
    @router.get("/progress")
    def progress() -> Any:
        return review.progress() | {"warnings": review.follower.current().warnings}

    @router.post("/card")
    def card(chosen: Chosen) -> Any:
        """An encounter with its candidates: the first that is pending, unless a key is given."""
        encounter = _find(review, chosen) if chosen.key else next(review.pending(), None)
        if encounter is None:
            return None
        gallery, whole = review.gallery(), review.find(encounter.key)
        [answer] = review.answers([encounter], gallery)
        others = (each.key for each in review.pending(wait=False) if each.key != encounter.key)
        return _described(whole if chosen.box else encounter) | {
            "takes_box": whole.takes_box,
            "label": answer.label,
            "unknown": answer.unknown,
            "reason": answer.why_no_label(gallery.threshold),
            "labels": _candidates(answer, gallery),
            "next": next(others, None),
        }

    @router.get("/piles/{kind}")
    def piles(kind: Literal["sure", "unmatched"], start: Annotated[int, Query(ge=0)] = 0) -> Any:
        window = list(islice(review.pending(wait=False), start, start + _WINDOW + 1))
        further = start + _WINDOW if window[_WINDOW:] else None
        if kind == "unmatched":
            groups = unmatched_piles(review, window[:_WINDOW])
            found = [{"encounters": list(map(_described, group))} for group in groups]
            return {"piles": found, "further": further}
        gallery = review.gallery()
        answers = review.answers(window[:_WINDOW], gallery)
        examples = {
            each.label: _candidates(each, gallery)[0]["images"][0] for each in answers if each.label
        }
        sure = [
            {"label": label, "example": examples[label], "encounters": list(map(_described, pile))}
            for label, pile in sure_piles(window[:_WINDOW], answers).items()
        ]
        return {"piles": sure, "further": further}

    @router.get("/labels")
    def labels() -> Any:
        images = review.gallery().table.groupby("label")["public_id"]
        return images.agg(count="size", example="first").reset_index().to_dict("records")


def _add_images(router: APIRouter, review: Review, service: Service) -> None:
    def load(
        gallery: Gallery, id: str, side: int, box: Box | None = None
    ) -> tuple[Image.Image, str]:
        """An image of the inbox or of the gallery, and what to call it."""
        if item := review.reader.photographs.get(id):
            return read_image(item.path, box or item.box, side), Path(item.path).name
        return stored_image(gallery, id, side)

    @router.get("/images/{id}")
    async def image(id: str, size: Annotated[int, Query(ge=16, le=8000)]) -> Response:
        return await service.with_images(lambda now: jpeg_response(load(now, id, size)[0], size))

    @router.post("/explain")
    async def explain(
        chosen: Chosen, photograph: Annotated[str, Body()], match: Annotated[str, Body()]
    ) -> Any:
        def work(gallery: Gallery) -> str:
            side = gallery.model.network.decode_side
            box = chosen.box and _find(review, chosen).items[0].box
            a, first = load(gallery, photograph, side, box)
            b, second = load(gallery, match, side)
            why = gallery.model.explain(a, b)
            return str(explanation_html(why, [first, second], ["Photograph", "Candidate"]))

        return {"html": await service.with_model(work)}


def _add_writing(router: APIRouter, review: Review) -> None:
    @router.post("/decide")
    def decide(
        choices: Annotated[list[Chosen], Body(min_length=1)],
        overrule: Annotated[bool, Body()] = False,
    ) -> Any:
        labels = {_find(review, each): each.label for each in choices}
        try:
            return {"batch": review.decide(labels, overrule)}
        except AlreadyDecided as error:
            other = error.decisions[-1]
            what = f"labelled {other.label}" if other.label else "rejected"
            detail = f"This was {what} meanwhile, perhaps in another tab."
            raise HTTPException(409, detail) from None

    @router.post("/skip")
    def skip(chosen: Chosen, skipped: Annotated[bool, Body()]) -> None:
        review.skip(_find(review, chosen), skipped)

    @router.post("/restore-skipped")
    def restore_skipped() -> None:
        review.restore_skipped()

    @router.post("/rename")
    def rename(old: Annotated[str, Body()], new: Annotated[str, Body()]) -> Any:
        return {"batch": review.rename(old, new)}

    @router.post("/undo")
    def undo(batch: Annotated[int, Body(embed=True, ge=1, lt=2**63)]) -> None:
        review.undo(batch)


def _find(review: Review, chosen: Chosen) -> Encounter:
    whole = review.find(chosen.key or "")
    if chosen.box is None:
        return whole
    sides = read_image(whole.items[0].path).size * 2
    left, top, right, bottom = (round(a * b) for a, b in zip(chosen.box, sides, strict=True))
    return review.find(whole.key, (left, top, right, bottom))


def _described(encounter: Encounter) -> dict[str, Any]:
    photographs = [{"id": item.content, "name": Path(item.path).name} for item in encounter.items]
    return {"key": encounter.key, "photographs": photographs}


def _candidates(answer: Answer, gallery: Gallery) -> list[dict[str, Any]]:
    """Each likely label, with the ids of its nearest images."""
    found, ids = [], gallery.table["public_id"].to_numpy()
    for each in answer.labels:
        rows = [each.match.row, *(m.row for m in answer.matches if m.label == each.label)]
        images = list(dict.fromkeys(ids[rows]))[:_EXAMPLES]
        found.append({"label": each.label, "probability": each.probability, "images": images})
    return found
