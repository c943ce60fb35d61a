"""The HTTP interface that only reads."""

import base64
import io
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Form, HTTPException, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from pdml.core.errors import PdmlError
from pdml.explain.places import Part
from pdml.gallery.gallery import Gallery
from pdml.images.reading import read_image
from pdml.model.answers import Answer
from pdml.report.explanation import STYLESHEET, explanation_html
from pdml.report.places import places_figure
from pdml.server.guard import Guard
from pdml.server.images import MAX_UPLOAD, jpeg_response, parse_box, require_small, stored_image
from pdml.server.service import BATCH, Search, Service

_PAGES = Path(__file__).with_name("page")
_THUMBNAIL, _PREVIEW = 480, 1200  # pixels a side
_BOX = "The part to search with, in pixels of the upright image: `left,top,right,bottom`."


class AsciiJSON(JSONResponse):
    """JSON in ASCII, which can also hold a file name that is not valid UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


@dataclass(frozen=True)
class Why:
    distance: float
    summary: str
    parts: list[Part]
    figure: str | None
    """A PNG as a data URL, if it was asked for."""
    html: str | None
    """The same in HTML and SVG, if it was asked for. Its styles are in /static/explanation.css."""


def make_app(service: Service, token: str | None = None, host: str = "127.0.0.1") -> FastAPI:
    app = guarded_app("search.html", token, host)
    _add_docs(app)
    _add_api(app, service)
    return app


def guarded_app(page: str, token: str | None, host: str = "127.0.0.1") -> FastAPI:
    """An app with only its page. Addresses are relative, so a proxy may give it any sub-path."""
    app = FastAPIOffline(
        title="pdml",
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],
        redirect_slashes=False,
        max_body_size=MAX_UPLOAD,
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # only for /docs
    )
    app.add_middleware(Guard, token)
    if not token:  # or another site could point its own name at this machine
        names = ["localhost", "127.0.0.1", "[::1]", host]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=names)
    app.add_exception_handler(PdmlError, _bad_input)
    app.add_route("/", lambda _: FileResponse(_PAGES / page))
    app.add_route("/static/explanation.css", lambda _: FileResponse(STYLESHEET))
    app.mount("/static", StaticFiles(directory=_PAGES))
    return app


def _bad_input(_: Request, error: Exception) -> Response:
    return AsciiJSON({"detail": str(error)}, 422)


def _add_docs(app: FastAPI) -> None:
    docs = get_swagger_ui_html(
        title="pdml: the API",
        openapi_url="openapi.json",
        swagger_js_url="static-offline-docs/swagger-ui-bundle.js",
        swagger_css_url="static-offline-docs/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_route("/docs", lambda _: docs)


def _add_api(app: FastAPI, service: Service) -> None:
    @app.get("/health")
    def health() -> dict[str, str]:
        """Fails with 503 while the gallery cannot be searched. It never waits for a search."""
        try:
            service.gallery()
        except HTTPException:  # whose detail names a folder, and this route needs no token
            raise HTTPException(503, "the gallery cannot be searched now") from None
        return {"status": "ok"}

    @app.get("/gallery")
    def describe() -> dict[str, Any]:
        """How many `images` and `labels` the gallery has, its `threshold` and any `warnings`."""
        gallery = service.gallery()
        counts = {"images": len(gallery), "labels": len(gallery.classes.names)}
        return counts | {"threshold": gallery.threshold, "warnings": gallery.warnings}

    @app.post("/search", response_model=Answer)
    async def search(
        image: list[UploadFile],
        box: Annotated[list[str], Form(description=f"{_BOX} One for each image.")] = [],  # noqa: B006
        k: Annotated[int, Query(ge=1, le=100)] = 5,
        absent_share: Annotated[float | None, Query(ge=0, lt=1)] = None,
        ids: Annotated[bool, Query(description="Give each match its `id`.")] = False,
        reason: Annotated[bool, Query(description="Say why there is no label.")] = False,
    ) -> Response:
        """A label or "no match", with probabilities and matches. Several images give one answer.

        The answer has `warnings` if the gallery has any, such as that its calibration is stale.
        """
        boxes = list(map(parse_box, box if any(box) else [""] * len(image)))
        if len(image) > BATCH or len(boxes) != len(image):
            raise PdmlError(f"give at most {BATCH} images, and a box for each of them or for none")
        await run_in_threadpool(require_small, *image)
        files, names = [each.file for each in image], [each.filename or "image" for each in image]
        gallery, answer = await service.search(Search(files, boxes, k, absent_share))
        if answer.error:
            raise PdmlError(answer.error)
        answer = replace(answer, query=names[0], sequence=None, queries=names if names[1:] else [])
        body = answer.as_json()
        if gallery.warnings:
            body["warnings"] = gallery.warnings
        if ids:
            matches = [*answer.matches, *(label.match for label in answer.labels)]
            shown = [*body["matches"], *(label["match"] for label in body["labels"])]
            for match, each in zip(matches, shown, strict=True):
                each["id"] = gallery.table["public_id"].iat[match.row]
        if reason:
            body["reason"] = answer.why_no_label(gallery.threshold)
        return AsciiJSON(body)

    @app.post("/explain", response_model=Why)
    async def explain(
        a: UploadFile,
        b: UploadFile | None = None,
        match: Annotated[str, Form(description="A match's `id`, in place of `b`.")] = "",
        box: Annotated[str, Form(description=f"{_BOX} It is for `a`.")] = "",
        figure: bool = False,
        html: bool = False,
    ) -> Response:
        """Whether two images look like a match, and which of their regions are alike."""
        if bool(b) == bool(match):
            raise PdmlError("give either the file `b` or the id `match`")
        await run_in_threadpool(require_small, *filter(None, [a, b]))

        def work(gallery: Gallery) -> Why:
            side = gallery.model.network.decode_side
            other, name = (b.file, b.filename) if b else stored_image(gallery, match, side)
            why = gallery.model.explain(read_image(a.file, parse_box(box), side), other)
            names, roles, url = [a.filename or "", name or ""], ["Query", "Match"], None
            if figure:
                places_figure(why, names, roles).savefig(png := io.BytesIO(), dpi="figure")
                url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
            markup = str(explanation_html(why, names, roles)) if html else None
            return Why(why.distance, why.summary, why.parts, url, markup)

        return AsciiJSON(asdict(await service.with_model(work)))

    @app.get("/images/{id}", response_class=Response)
    async def thumbnail(id: str) -> Response:
        """A small JPEG of a gallery image, by the `id` that `/search` gave."""
        return await service.with_images(
            lambda gallery: jpeg_response(stored_image(gallery, id, _THUMBNAIL)[0], _THUMBNAIL)
        )

    @app.post("/preview", include_in_schema=False)
    async def preview(image: UploadFile) -> Response:
        """A JPEG of an upload that the browser cannot show, and the upload's upright size."""

        def work(_: Gallery) -> Response:
            require_small(image)
            width, height = (whole := read_image(image.file)).size
            response = jpeg_response(whole, _PREVIEW)
            response.headers["Image-Size"] = f"{width},{height}"
            return response

        return await service.with_images(work)
