"""Listening, on an address that is safe to listen on."""

import logging
import socket
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from pdml.core.errors import PdmlError
from pdml.server.app import make_app
from pdml.server.service import Service

log = logging.getLogger(__name__)

_SHORTEST_TOKEN = 16


def serve(folder: Path, host: str, port: int, token: str | None, device: str) -> None:
    if not token and not _is_loopback(host):
        raise PdmlError(
            f"other machines can reach {host!r}, so it needs a token: set the variable PDML_TOKEN "
            "to a secret, such as the output of `openssl rand -hex 16`"
        )
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii()):
        raise PdmlError(f"the token must have at least {_SHORTEST_TOKEN} ASCII characters")
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        app = make_app(Service(folder, device), token or None, name)
        log.info("Open http://%s:%d, and stop with Ctrl-C.", name, listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
