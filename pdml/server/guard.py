"""Who may use the server. A request is refused before its body is read."""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_SECONDS = 120.0
"""How long a request's body may take to arrive."""
_PUBLIC = ("/", "/health", "/docs", "/openapi.json")  # these and /static… show no gallery
_PROXY_HEADER = re.compile(
    "forwarded|via$|x-forwarded-|x-original-|x-real-ip|.*client-ip|cf-|tailscale-|x-envoy-"
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Guard:
    """Middleware that needs the token or, if there is none, a direct request from this machine."""

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["path"] != "/docs":
                MutableHeaders(scope=message).update(_HEADERS)  # /docs has an inline script
            await send(message)

        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        respond = self._refusal(Request(scope)) or self.app
        return await respond(scope, _with_deadline(receive), send_with_headers)

    def _refusal(self, request: Request) -> JSONResponse | None:
        path, headers = request.scope["path"], request.headers
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.strip().encode(), self.token.encode())
            if (
                path in _PUBLIC
                or path.startswith("/static")
                or (is_right and scheme.lower() == "bearer")
            ):
                return None
            detail = "this server needs the header `Authorization: Bearer TOKEN`"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # Unless it is told otherwise, nginx adds no header, but forwards in HTTP/1.0.
        is_old = request.scope["http_version"] == "1.0"
        if is_old or any(map(_PROXY_HEADER.match, headers)):
            detail = (
                "this request came through a proxy, so the server needs a token: set PDML_TOKEN"
            )
            return JSONResponse({"detail": detail}, 403)
        if "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]:
            return JSONResponse({"detail": "pages of other sites may not use this server"}, 403)
        return None


def _with_deadline(receive: Receive) -> Callable[[], Awaitable[Message]]:
    """`receive`, which ends the request and its connection if the body is not there in time."""
    deadline: float | None = asyncio.get_running_loop().time() + UPLOAD_SECONDS

    async def receive_in_time() -> Message:
        nonlocal deadline
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            detail = f"the upload took more than {UPLOAD_SECONDS:g} seconds"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        deadline = deadline if message.get("more_body") else None
        return message

    return receive_in_time
