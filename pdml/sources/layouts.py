"""The benchmarks' own annotation files, read as tables of `path`, `label` and `class_id`."""

from pathlib import Path
from typing import Any

import pandas as pd
from scipy.io import loadmat

from pdml.core.errors import PdmlError

SEARCH_DEPTH = 4


def read_cub200(folder: Path) -> pd.DataFrame:
    """CUB-200-2011. Its `train_test_split.txt` is for classification, and is not used."""
    root = _locate(folder, "image_class_labels.txt").parent

    def column(name: str) -> pd.Series:
        return pd.read_csv(root / name, sep=" ", header=None, index_col=0)[1]

    files, class_ids = column("images.txt"), column("image_class_labels.txt")
    class_ids = class_ids.loc[files.index]
    return _table(root / "images", files, class_ids, column("classes.txt").loc[class_ids])


def read_sop(folder: Path) -> pd.DataFrame:
    """Stanford Online Products. A class is one product, known only by its number."""
    root = _locate(folder, "Ebay_train.txt").parent
    rows = pd.concat(pd.read_csv(root / f"Ebay_{part}.txt", sep=" ") for part in ["train", "test"])
    return _table(root, rows["path"], rows["class_id"], rows["class_id"].astype(str))


def read_cars196(folder: Path) -> pd.DataFrame:
    """Cars196, in the layout that its image folders show."""
    if _find(folder, "car_data"):
        return _read_cars_by_class(folder)
    if _find(folder, "car_ims"):
        return _read_cars_in_one_folder(folder)
    if _find(folder, "cars_train"):
        return _read_cars_with_devkit(folder)
    raise PdmlError("it has no folder called car_data, car_ims or cars_train")


def _read_cars_by_class(folder: Path) -> pd.DataFrame:
    names = _locate(folder, "names.csv").read_text(encoding="utf-8-sig").splitlines()
    parts = []
    for part in ["train", "test"]:
        rows = pd.read_csv(_locate(folder, f"anno_{part}.csv"), header=None)
        class_ids = rows.iloc[:, -1]
        labels = _names(names, class_ids)
        files = labels.str.replace("/", "-") + "/" + rows[0]
        parts.append(_table(_images(folder, "car_data") / part, files, class_ids, labels))
    return pd.concat(parts)


def _read_cars_in_one_folder(folder: Path) -> pd.DataFrame:
    content = _read_mat(folder, "cars_annos.mat")
    rows = pd.DataFrame(content["annotations"])
    files = rows["relative_im_path"].str.removeprefix("car_ims/")
    labels = _names(content["class_names"], rows["class"])
    return _table(_images(folder, "car_ims"), files, rows["class"], labels)


def _read_cars_with_devkit(folder: Path) -> pd.DataFrame:
    """`cars_annos.mat` often lies beside these folders, but numbers the images differently."""
    names = _read_mat(folder, "cars_meta.mat")["class_names"]
    annotations = {
        "cars_train": "cars_train_annos.mat",
        "cars_test": "cars_test_annos_withlabels.mat",
    }
    parts = []
    for part, file in annotations.items():
        rows = pd.DataFrame(_read_mat(folder, file)["annotations"])
        labels = _names(names, rows["class"])
        parts.append(_table(_images(folder, part), rows["fname"], rows["class"], labels))
    return pd.concat(parts)


def _read_mat(folder: Path, name: str) -> dict[str, Any]:
    return loadmat(_locate(folder, name), simplify_cells=True)


def _names(names: list[str], class_ids: pd.Series) -> pd.Series:
    return pd.Series(names, range(1, len(names) + 1)).loc[class_ids].set_axis(class_ids.index)


def _table(root: Path, files: pd.Series, class_ids: pd.Series, labels: pd.Series) -> pd.DataFrame:
    paths = [(root / file).as_posix() for file in files]
    return pd.DataFrame({"path": paths, "label": list(labels), "class_id": list(class_ids)})


def _images(folder: Path, name: str) -> Path:
    """The image folder `name`, which unpacking often doubles: `car_data/car_data`."""
    found = _locate(folder, name)
    return found / name if (found / name).is_dir() else found


def _locate(folder: Path, name: str) -> Path:
    if found := _find(folder, name):
        return found
    raise PdmlError(f"it has no {name}")


def _find(folder: Path, name: str) -> Path | None:
    """The shallowest file or folder called `name`."""
    patterns = ("[!._]*/" * depth + name for depth in range(SEARCH_DEPTH))
    return next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)
