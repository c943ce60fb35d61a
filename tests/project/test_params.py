import re

import pytest

from pdml import PdmlError
from pdml.project.params import Params, Section, load_params
from tests.support import ROOT, params_with


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.epoch": 3}, "train.epoch is not a param; the keys here are epochs, min_steps"),
        ({"loss.distance": "cosine"}, "loss.distance is 'cosine': should be 'el_nivmf', 'el_vmf'"),
        ({"loss.omega": -1}, "loss.omega is -1: should be greater than or equal to 0"),
        ({"loss.omega": float("nan")}, "loss.omega is nan"),
        ({"train.epochs": 2.5}, "train.epochs is 2.5"),
        ({"train.epochs": True}, "train.epochs is True: should be a number"),
        ({"model.levels": 2}, "model.levels is 2: should be 1 or 3"),
        ({"train.lr": 0.1}, "train.lr should hold keys and values"),
        ({"dataset.path": "photos"}, "dataset.path is not used by toybirds"),
        ({"loss.base": "margin", "loss.omega": 0}, "loss.base margin is not used"),
        ({"model.pooling": "native"}, "model.levels must be 1"),
        ({"loss.level_weights": [1]}, "loss.level_weights needs"),
        ({"loss.level_weights": []}, "loss.level_weights needs"),
        ({"hardware.processes": 3}, "train.batch_size must be a multiple"),
        ({"train.milestones": [2]}, "train.milestones is not used"),
    ],
)
def test_a_wrong_value_is_named(changes, message):
    with pytest.raises(PdmlError, match=re.escape(message)):
        params_with(changes)


def test_files_as_editors_save_them(tmp_path):
    text, path = (ROOT / "params.yaml").read_text(), tmp_path / "params.yaml"
    path.write_text(re.sub(r"omega: \S+", "omega: 1e-5", text), "utf-8-sig", newline="\r\n")
    assert load_params(path).loss.omega == 1e-5
    path.write_text(text + "seed: 1\n")
    with pytest.raises(PdmlError, match='duplicate key "seed"'):
        load_params(path)


def keys(section, prefix=""):
    for name, field in section.model_fields.items():
        if field.annotation in Section.__subclasses__():
            yield from keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_docs_list_exactly_the_schemas_keys():
    table = (ROOT / "docs/params.md").read_text().split("## Keys")[1].split("\n## ")[0]
    documented = re.findall(r"^\| `([\w.]+)` \|", table, re.M)
    assert sorted(documented) == sorted(keys(Params))
