import itertools
import shutil
import subprocess

import pytest
import torch

from pdml import PdmlError
from pdml.project.params import load_params, parse_params, read_yaml
from pdml.project.presets import preset_values, presets, set_params
from tests.support import ROOT, params_with


@pytest.fixture
def path(tmp_path):
    shutil.copy(ROOT / "params.yaml", tmp_path)
    set_params(tmp_path / "params.yaml", preset_values("quickstart"))
    return tmp_path / "params.yaml"


def test_quickstart_is_the_committed_file(path):
    shown = subprocess.run(["git", "show", "HEAD:./params.yaml"], cwd=ROOT, capture_output=True)
    if shown.returncode:
        pytest.skip("not a git checkout")
    path.write_bytes(shown.stdout)
    set_params(path, preset_values("quickstart"))
    assert path.read_bytes() == shown.stdout


def test_a_preset_leaves_nothing_of_another_and_keeps_the_comments(path):
    before, comments = load_params(path), path.read_text().count("#")
    for name in presets():
        set_params(path, preset_values("sop-avsl"))
        set_params(path, preset_values(name, path.parent))
        assert load_params(path) == params_with(preset_values(name, path.parent))
        set_params(path, preset_values("quickstart"))
        assert parse_params(read_yaml(path)) == before
    assert path.read_text().count("#") == comments


def test_the_models_for_photographs_leave_the_data_alone(path):
    for first, second in itertools.permutations(["photos", "photos-large", "laptop", "frozen"], 2):
        set_params(path, preset_values(first, path.parent))
        set_params(path, preset_values(second))
        dataset = load_params(path).dataset
        assert (dataset.name, dataset.path) == ("custom", str(path.parent))


def test_photos_after_a_papers_recipe_has_a_validation_set_again(path):
    for name in ("cub200-nivmf", "photos"):
        set_params(path, preset_values(name))
    assert load_params(path).dataset.validation_share == 0.125


def test_the_papers_recipes(path):
    set_params(path, preset_values("cars196-nivmf-128"))
    params = load_params(path)
    assert (params.dataset.name, params.dataset.validation_share) == ("cars196", 0)
    assert (params.model.embedding_size, params.loss.omega, params.train.epochs) == (128, 0.3, 300)
    set_params(path, preset_values("sop-nivmf"))
    assert (load_params(path).dataset.name, load_params(path).train.epochs) == ("sop", 60)


def test_mistakes_leave_the_file_as_it_was(path):
    before = path.read_bytes()
    with pytest.raises(PdmlError, match="choose from photos, quickstart"):
        preset_values("laptpo")
    with pytest.raises(PdmlError, match=r"train\.epochs"):
        set_params(path, {"train.epochs": -1})
    assert path.read_bytes() == before


def test_photos_holds_every_key_and_quickstart_is_its_model():
    photos, quickstart = params_with({}, "photos"), params_with({}, "quickstart")
    assert (quickstart.model, quickstart.loss) == (photos.model, photos.loss)
    assert all(
        preset_values(name).keys() <= preset_values("quickstart").keys() for name in presets()
    )


@pytest.mark.parametrize(
    ("name", "proxy_rate", "head_scale"),
    [
        ("cub200-nivmf", 0.05, 50),
        ("cub200-nivmf-128", 0.05, 30),
        ("cars196-nivmf", 0.05, 10),
        ("cars196-nivmf-128", 0.075, 12),
    ],
)
def test_the_nivmf_rates_turn_each_parameter_as_fast_as_the_authors(name, proxy_rate, head_scale):
    """Their proxies have the length κ_p, and their head is torch's default times a constant."""
    params = params_with({}, name)
    row_length = head_scale * torch.nn.Linear(2048, 64).weight.norm(dim=1).mean().item()
    assert params.train.lr.proxies == pytest.approx(proxy_rate / params.loss.proxy_kappa, rel=0.03)
    assert params.train.lr.projection == pytest.approx(1e-5 / row_length, rel=0.04)
