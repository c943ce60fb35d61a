"""Starting a server, on an address that is safe to listen on."""

import logging
import secrets
import socket
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI

from pdml.core.errors import PdmlError
from pdml.gallery.loading import Follower
from pdml.gallery.review import Review
from pdml.server.app import make_app
from pdml.server.review import make_review_app
from pdml.server.service import Service

log = logging.getLogger(__name__)

_SHORTEST_TOKEN = 16


def serve(folder: Path, host: str, port: int, token: str | None, device: str) -> None:
    """Answer searches in a gallery until the process is stopped."""
    with _listen(host, port, token) as listener:
        _run(make_app(Service(Follower(folder, device)), token, _in_url(host)), listener, host)


def serve_review(
    inbox: Path,
    folder: Path,
    model: Path | None,
    host: str,
    port: int,
    token: str | None,
    device: str,
) -> None:
    """Serve the page on which an inbox is reviewed. It writes, so it always has a token."""
    token = token or secrets.token_urlsafe(18)
    with _listen(host, port, token) as listener, Review(inbox, folder, model, device) as review:
        _run(make_review_app(review, token), listener, host, f"/#token={quote(token)}")


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    if not token and not _is_loopback(host):
        raise PdmlError(
            f"other machines can reach {host!r}, so it needs a token: set the variable PDML_TOKEN "
            "to a secret, such as the output of `openssl rand -hex 16`"
        )
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii()):
        raise PdmlError(f"the token must have at least {_SHORTEST_TOKEN} ASCII characters")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _run(app: FastAPI, listener: socket.socket, host: str, ending: str = "") -> None:
    port = listener.getsockname()[1]
    log.info("Open http://%s:%d%s and stop with Ctrl-C.", _in_url(host), port, ending)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
