"""CUB-200-2011, Cars196 and Stanford Online Products, split as the papers split them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io.matlab import MatReadError

from pdml.core.errors import PdmlError
from pdml.sources import layouts
from pdml.sources.archives import unpack_once
from pdml.sources.download import Mirror, download


@dataclass(frozen=True)
class Benchmark:
    read: Callable[[Path], pd.DataFrame]
    train_classes: int
    """Classes numbered up to this are trained on, and the rest are the test set."""
    train_images: int
    test_images: int
    archive: str
    mirrors: list[Mirror]


_CUB_MD5 = "97eceeb196236b17998738112f37df78"
_KAGGLE = "https://www.kaggle.com/api/v1/datasets/download"
_DRIVE = "https://drive.usercontent.google.com/download"

BENCHMARKS = {
    "cub200": Benchmark(
        layouts.read_cub200,
        train_classes=100,
        train_images=5_864,
        test_images=5_924,
        archive="CUB_200_2011.tgz",
        mirrors=[
            Mirror("https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz", _CUB_MD5),
            Mirror("https://s3.amazonaws.com/fast-ai-imageclas/CUB_200_2011.tgz", _CUB_MD5),
        ],
    ),
    "cars196": Benchmark(
        layouts.read_cars196,
        train_classes=98,
        train_images=8_054,
        test_images=8_131,
        archive="stanford-car-dataset-by-classes-folder.zip",
        mirrors=[Mirror(f"{_KAGGLE}/jutrera/stanford-car-dataset-by-classes-folder")],
    ),
    "sop": Benchmark(
        layouts.read_sop,
        train_classes=11_318,
        train_images=59_551,
        test_images=60_502,
        archive="Stanford_Online_Products.zip",
        mirrors=[
            Mirror(f"{_DRIVE}?id=1TclrpQOF_ullUP99wk_gjGN8pKvtErG8&export=download&confirm=t"),
            Mirror(
                "ftp://cs.stanford.edu/cs/cvgl/Stanford_Online_Products.zip",
                "7f73d41a2f44250d4779881525aea32e",
            ),
        ],
    ),
}


def list_benchmark(name: str, path: Path | None, cache: Path) -> pd.DataFrame:
    """List a benchmark from an archive or folder at `path`, or with None from a download.

    Downloads and unpacked archives are kept under `cache`.
    """
    benchmark = BENCHMARKS[name]
    source = path or download(benchmark.mirrors, cache / "benchmarks" / name / benchmark.archive)
    remedy = f"Fetch {benchmark.mirrors[0].url} and set dataset.path to that archive."
    if not source.exists():
        raise PdmlError(f"{source} does not exist. {remedy}")
    folder = source if source.is_dir() else unpack_once(source, cache)
    try:
        listing = _list(benchmark, folder)
        _check_complete(benchmark, listing)
    except PdmlError as error:
        raise PdmlError(f"{folder} is not a whole copy of {name}: {error}.\n{remedy}") from error
    return listing


def _list(benchmark: Benchmark, folder: Path) -> pd.DataFrame:
    try:
        table = benchmark.read(folder).reset_index(drop=True)
        trained = table.pop("class_id").astype(int) <= benchmark.train_classes
    except PdmlError:
        raise
    except FileNotFoundError as error:
        raise PdmlError(f"it has no {Path(error.filename).name}") from error
    except (OSError, ValueError, LookupError, TypeError, MatReadError) as error:
        if isinstance(error, PermissionError):
            raise
        raise PdmlError("its annotation files are damaged") from error
    return table.assign(split=np.where(trained, "train", "test"))


def _check_complete(benchmark: Benchmark, listing: pd.DataFrame) -> None:
    train, test = (listing["split"].eq(split).sum() for split in ["train", "test"])
    if (train, test) != (benchmark.train_images, benchmark.test_images):
        raise PdmlError(
            f"it lists {train:,} training and {test:,} test images, "
            f"not {benchmark.train_images:,} and {benchmark.test_images:,}"
        )
    if missing := [path for path in listing["path"] if not Path(path).is_file()]:
        raise PdmlError(f"{len(missing):,} of its images are missing, such as {missing[0]}")
