"""Commands that build, change and export a gallery."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import pdml
from pdml.cli.options import Device, GalleryFolder, ModelFolder, Skip, require_paths
from pdml.core.errors import PdmlError
from pdml.gallery.folder import model_for, require_gallery
from pdml.network.folder import DEFAULT_MODEL, require_model

app = Typer()


@app.command()
def index(
    images: Annotated[Path, Argument(help="A folder, a CSV or one image.")],
    out: Annotated[Path, Option(help="The gallery's folder.")],
    model: Annotated[
        Path | None,
        Option(help="A folder, or `pretrained`. [default: the gallery's own, or data/model]"),
    ] = None,
    labels: Annotated[
        bool | None, Option(help="Whether the folders' names are labels. It is remembered.")
    ] = None,
    approximate: Annotated[
        bool | None,
        Option("--approximate/--exact", help="Add a faiss index for fast search, or delete it."),
    ] = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
) -> None:
    """Embed images into a gallery. Run again, it embeds only what is new or changed."""
    require_paths(images)
    require_model(model or model_for(out))
    pdml.index(
        images,
        out,
        model,
        labels=labels,
        approximate=approximate,
        skip_unreadable=skip_unreadable,
        device=device,
    )


@app.command()
def remove(
    paths: Annotated[list[Path], Argument(help="Files, folders, or CSV files that were indexed.")],
    gallery: GalleryFolder,
) -> None:
    """Take images out of a gallery. Their files are not touched, and need not exist."""
    print(f"Removed {pdml.remove(paths, gallery):,} images from {gallery}.")


@app.command()
def export(
    out: Annotated[Path, Option(help="The ONNX file, or with --gallery the Parquet file.")],
    model: ModelFolder = DEFAULT_MODEL,
    gallery: Annotated[Path | None, Option(help="Export this gallery, not a model.")] = None,
) -> None:
    """Export the embedding to ONNX, or a gallery's vectors and rows to Parquet."""
    if (gallery is None) == (out.suffix.lower() == ".parquet"):
        raise PdmlError("a --gallery goes to a .parquet file, and a model to an .onnx file")
    if gallery:
        require_gallery(gallery)
        from pdml.gallery.loading import load_gallery
        from pdml.gallery.parquet import export_parquet

        export_parquet(load_gallery(gallery, "cpu", exact=True), out)
        print(f"The gallery is {out}.")
        return
    require_model(model)
    from pdml.model.export import export_onnx
    from pdml.model.model import load

    export_onnx(load(model, "cpu").network, out)
    print(f"The model is {out}.")
