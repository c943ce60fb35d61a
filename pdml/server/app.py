"""The HTTP interface."""

import base64
import io
import json
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Form, HTTPException, Query, Request, Response, UploadFile
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from PIL import Image

from pdml.core.errors import PdmlError
from pdml.explain.places import Part
from pdml.gallery.gallery import Gallery
from pdml.images.reading import read_image
from pdml.model.answers import Answer
from pdml.report.places import places_figure
from pdml.server.service import Service

MAX_UPLOAD = 50_000_000
"""Bytes in one request."""
_PAGE = Path(__file__).with_name("page")
_PUBLIC = ("/", "/health", "/docs", "/openapi.json")  # with /static…, and nothing of the gallery
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Why:
    distance: float
    summary: str
    parts: list[Part]
    figure: str | None
    """A PNG as a data URL, if it was asked for."""


def make_app(service: Service, token: str | None = None, host: str = "127.0.0.1") -> FastAPI:
    """Without a token, it answers only to the names of this machine's loopback address."""
    app = FastAPIOffline(
        title="pdml",
        redoc_url=None,
        max_body_size=MAX_UPLOAD,
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # for /docs alone
        swagger_ui_parameters={"validatorUrl": None},
    )
    _guard(app, token, host)
    app.mount("/static", StaticFiles(directory=_PAGE))

    @app.exception_handler(PdmlError)
    async def bad_input(_: Request, error: PdmlError) -> Response:
        return _json({"detail": str(error)}, 422)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers at once while the server runs."""
        return {"status": "ok"}

    @app.post("/search", response_model=Answer)
    async def search(
        image: UploadFile,
        k: Annotated[int, Query(ge=1, le=100)] = 5,
        absent_share: Annotated[float | None, Query(ge=0, lt=1)] = None,
        ids: Annotated[bool, Query(description="Give each match its `id`.")] = False,
    ) -> Response:
        """The image's label or "no match", with the probabilities and its nearest matches."""

        def work(gallery: Gallery) -> dict[str, Any]:
            [answer] = gallery.query(image.file, k, absent_share=absent_share)
            body = replace(answer, query=image.filename or "image").as_json()
            for match, shown in zip(answer.matches, body["matches"], strict=True):
                shown |= {"id": int(gallery.table["id"][match.row])} if ids else {}
            return body

        return _json(await service.run(work))

    @app.post("/explain", response_model=Why)
    async def explain(
        a: UploadFile,
        b: UploadFile | None = None,
        match: Annotated[int | None, Form(description="A match's `id`, in place of `b`.")] = None,
        figure: bool = False,
    ) -> Response:
        """Which places make two images alike, and how their distance compares with others."""
        if (b is None) == (match is None):
            raise HTTPException(422, "give either the file `b` or the id `match`")

        def work(gallery: Gallery) -> Why:
            other, name = (b.file, b.filename) if b else _stored(gallery, match)
            why, url = gallery.model.explain(a.file, other), None
            if figure:
                drawn = places_figure(why, [a.filename or "", name or ""], ["Query", "Match"])
                drawn.savefig(png := io.BytesIO(), format="png", dpi="figure")
                url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
            return Why(why.distance, why.summary, why.parts, url)

        return _json(asdict(await service.run(work)))

    @app.get("/images/{id}", response_class=Response)
    async def thumbnail(id: int) -> Response:
        """A small JPEG of a gallery image, by the `id` that `/search` gave."""

        def work(gallery: Gallery) -> bytes:
            (image := _stored(gallery, id)[0]).thumbnail((480, 480))
            image.save(jpeg := io.BytesIO(), "JPEG", quality=88)
            return jpeg.getvalue()

        return Response(await service.run(work), media_type="image/jpeg")

    return app


def _guard(app: FastAPI, token: str | None, host: str) -> None:
    """Refuse a request before its body is read."""

    @app.middleware("http")
    async def guard(
        request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        path, given = request.scope["path"], request.headers.get("authorization", "").encode()
        is_public = path in _PUBLIC or path.startswith("/static")
        if (
            token
            and not is_public
            and not secrets.compare_digest(given, f"Bearer {token}".encode())
        ):
            detail = {"detail": "this server needs the header `Authorization: Bearer TOKEN`"}
            return _json(detail, 401, {"WWW-Authenticate": "Bearer"})
        origin = request.headers.get("origin")
        if not token and origin and origin.partition("://")[2] != request.headers["host"]:
            return _json({"detail": "pages of other sites may not use this server"}, 403)
        response = await proceed(request)
        response.headers.update({} if path == "/docs" else _HEADERS)  # its script is inline
        return response

    if not token:  # or a site could point its own name at this machine
        names = ["localhost", "127.0.0.1", "[::1]", host]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=names)


def _stored(gallery: Gallery, number: int | None) -> tuple[Image.Image, str]:
    """A gallery's image by its id, and what to call it."""
    rows = gallery.table[gallery.table["id"] == number]
    if rows.empty:
        raise HTTPException(404, "the gallery has no such image")
    [(path, label, box)] = rows[["path", "label", "box"]].itertuples(index=False)
    try:
        return read_image(path, box), label or Path(path).name
    except PdmlError as error:
        raise HTTPException(404, "this image's file is no longer where it was indexed") from error


def _json(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, which can also hold a file name that is not valid UTF-8."""
    return Response(json.dumps(body), status, headers, media_type="application/json")
