"""Commands that serve a gallery over HTTP."""

from typing import Annotated

from typer import Option, Typer

from pdml.cli.options import Device, GalleryFolder
from pdml.core.errors import require_extra
from pdml.gallery.folder import require_gallery

app = Typer()


@app.command()
def serve(
    gallery: GalleryFolder,
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    host: Annotated[str, Option(help="Any but a loopback address needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="PDML_TOKEN", help="A secret that each request must bear.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Serve a gallery's answers over HTTP, with a page to drop photographs on."""
    require_gallery(gallery)
    require_extra("fastapi_offline", "serve", "The server")
    from pdml.server.run import serve

    serve(gallery, host, port, token, device)
