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

DropMissing = Annotated[
    bool,
    Option("--drop-missing", help="Drop missing images even if they seem offline, or are many."),
]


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
    exclude: Annotated[
        list[str] | None,
        Option(help="Leave out files and folders that match, such as '*.png'. It is remembered."),
    ] = None,
    approximate: Annotated[
        bool | None,
        Option("--approximate/--exact", help="Add a faiss index for fast search, or delete it."),
    ] = None,
    skip_unreadable: Skip = False,
    drop_missing: DropMissing = False,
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
        exclude=exclude or (),
        approximate=approximate,
        skip_unreadable=skip_unreadable,
        drop_missing=drop_missing,
        device=device,
    )


@app.command()
def reindex(
    gallery: GalleryFolder,
    model: Annotated[
        Path | None, Option(help="Move the gallery to this model. [default: keep its own]")
    ] = None,
    skip_unreadable: Skip = False,
    drop_missing: DropMissing = False,
    device: Device = "auto",
) -> None:
    """Index all of a gallery's sources again, perhaps with a new model. Your decisions stay."""
    require_gallery(gallery)
    require_model(model or model_for(gallery))
    pdml.reindex(
        gallery, model, skip_unreadable=skip_unreadable, drop_missing=drop_missing, device=device
    )


@app.command()
def remove(
    paths: Annotated[list[Path], Argument(help="Files, folders, or CSV files that were indexed.")],
    gallery: GalleryFolder,
) -> None:
    """Take images out of a gallery until you index the same path. Their files are not touched."""
    print(f"Removed {pdml.remove(paths, gallery):,} images from {gallery}.")


@app.command()
def backup(
    gallery: GalleryFolder, out: Annotated[Path, Option(help="A new folder for the copy.")]
) -> None:
    """Make a consistent copy of a gallery, even while it is being written."""
    require_gallery(gallery)
    pdml.backup(gallery, out)
    print(f"The copy is {out}.")


@app.command()
def export(
    out: Annotated[Path, Option(help="An .onnx file, or with --gallery a .csv or .parquet file.")],
    model: ModelFolder = DEFAULT_MODEL,
    gallery: Annotated[Path | None, Option(help="Export this gallery, not a model.")] = None,
) -> None:
    """Export a model to ONNX, a gallery's labels to CSV, or its vectors to Parquet."""
    kind = out.suffix.lower()
    if (gallery is None) == (kind in (".csv", ".parquet")):
        raise PdmlError("a --gallery goes to a .parquet or .csv file, and a model to an .onnx file")
    if gallery is None:
        require_model(model)
        pdml.export_onnx(model, out)
        print(f"The model is {out}.")
        return
    require_gallery(gallery)
    if kind == ".csv":
        print(f"{out} lists {pdml.export_labels(gallery, out):,} labelled images.")
    else:
        pdml.export_parquet(gallery, out)
        print(f"The gallery is {out}.")
