"""The commands that serve a gallery over HTTP."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from pdml.cli.options import Device, GalleryFolder, require_paths
from pdml.core.errors import require_extra
from pdml.gallery.folder import require_gallery

app = Typer()

Port = Annotated[int, Option(min=0, max=65535)]
Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")]
Token = Annotated[str | None, Option(envvar="PDML_TOKEN", help="A secret that requests must send.")]


@app.command()
def serve(
    gallery: GalleryFolder,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    token: Token = None,
    device: Device = "auto",
) -> None:
    """Serve a gallery's answers over HTTP, with a page to drop photographs on."""
    require_gallery(gallery)
    require_extra("fastapi_offline", "serve", "The server")
    from pdml.server.run import serve

    serve(gallery, host, port, token, device)


@app.command()
def review(
    inbox: Annotated[Path, Argument(help="A folder or a CSV of photographs.")],
    gallery: GalleryFolder,
    model: Annotated[
        Path | None, Option(help="To start a new gallery: a model's folder, or `pretrained`.")
    ] = None,
    port: Port = 8000,
    host: Host = "127.0.0.1",
    token: Token = None,
    device: Device = "auto",
) -> None:
    """Confirm or correct the answers for an inbox in the browser. The gallery learns from each."""
    require_paths(inbox)
    require_extra("fastapi_offline", "serve", "The review page")
    from pdml.server.run import serve_review

    serve_review(inbox, gallery, model, host, port, token, device)
