import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from pdml import PdmlError
from pdml.core.runtime import Runtime
from pdml.images.loading import Pixels
from pdml.images.manifest import rows_of
from pdml.losses.distances import DISTANCES
from pdml.network.cut import BetweenBlocks
from pdml.network.inference import embed
from pdml.network.trunk import Trunk
from pdml.project.presets import presets
from pdml.retrieval.task import Task
from pdml.training import candidates
from pdml.training.building import pretrained_network
from pdml.training.fit import fit
from pdml.training.objective import Objective
from pdml.training.optimiser import learning_rate_factor
from pdml.training.refit import refit_network
from pdml.training.trainer import Trainer
from pdml.training.validation import SCORES, score_queries
from tests.support import CONVOLUTIONAL, RESNET, VIT, params_with


@pytest.fixture
def train(birds, tiny, tmp_path_factory):
    def train(changes=(), manifest=birds, progress=None):
        folder = tmp_path_factory.mktemp("fit")
        return fit(manifest, tiny(changes), Runtime(), folder, progress or folder / "progress")

    return train


def trainer_for(params):
    trainer = Trainer(Objective(pretrained_network(params), 4, params, Runtime()), params)
    trainer.set_mode(warming_up=False)
    return trainer


def one_step(trainer):
    """The loss, and the names of the tensors that changed."""
    before = {name: value.clone() for name, value in trainer.objective.state_dict().items()}
    loss = trainer.step(
        trainer.objective.cut.trunk(torch.rand(8, 3, 64, 64)), torch.arange(4).repeat(2)
    )
    after = trainer.objective.state_dict()
    return loss, {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("distance", [*DISTANCES, "none"])
@pytest.mark.parametrize("base", ["proxy_anchor", "margin", "multi_similarity"])
@pytest.mark.parametrize("levels", [1, 3])
def test_every_valid_combination_moves_all_that_should_learn(tiny, distance, base, levels):
    trainer = trainer_for(
        tiny({"loss.distance": distance, "loss.base": base, "model.levels": levels})
    )
    loss, changed = one_step(trainer)
    assert loss.isfinite()
    assert changed >= {name for name, p in trainer.objective.named_parameters() if p.requires_grad}
    assert ("network.graph.edges" in changed) == (levels == 3)


@pytest.mark.parametrize("name", presets())
def test_each_preset_takes_a_step(name, weights_of):
    backbone = VIT if "dinov2" in params_with({}, name).model.backbone else RESNET
    small = {"model.backbone": backbone, "model.weights": str(weights_of(backbone))}
    small |= {"model.image_size": 64} | ({"train.frozen_stages": -5} if "large" in name else {})
    loss, changed = one_step(trainer_for(params_with(small, preset=name)))
    assert loss.isfinite()
    assert any("backbone" in key for key in changed) == (name != "frozen")


def test_warm_up_frozen_stages_and_frozen_batchnorm(tiny):
    trainer = trainer_for(tiny(CONVOLUTIONAL))
    moved = {name for name in one_step(trainer)[1] if "backbone" in name}
    assert not any("running_" in name or "layer1" in name for name in moved)
    assert any("layer2" in name for name in moved)
    trainer = trainer_for(tiny(CONVOLUTIONAL | {"train.freeze_batchnorm": False}))
    moved = {name for name in one_step(trainer)[1] if "running_mean" in name}
    assert {name.split(".")[3] for name in moved} == {"layer2", "layer3", "layer4"}
    trainer.set_mode(warming_up=True)
    assert not any("backbone" in name for name in one_step(trainer)[1])


def test_schedules(tiny):
    def factors(changes, times):
        return [
            learning_rate_factor(tiny({"train.ramp": 0} | changes).train, done, 0.1)
            for done in times
        ]

    step = {"train.schedule": "step", "train.milestones": [1, 3], "train.decay": 0.5}
    assert factors(step, (0, 0.9, 1, 3.5)) == [1, 1, 0.5, 0.25]
    assert factors({}, (0, 1, 2)) == pytest.approx([1, 0.5, 0])
    assert factors(step | {"train.ramp": 0.2}, (0, 0.1, 0.5)) == pytest.approx([0.25, 0.5, 1])


@pytest.mark.parametrize(
    ("changes", "shares"),
    [
        ({}, {"blocks.2.mlp.fc1": 0.125, "blocks.5.mlp.fc1": 1}),
        (CONVOLUTIONAL, {"layer2.0.conv1": 0.25, "layer4.0.conv1": 1}),
    ],
)
def test_rates_fall_by_stage_and_decay_spares_what_is_not_a_matrix(tiny, changes, shares):
    trainer = trainer_for(tiny(changes | {"train.layer_decay": 0.5}))
    groups = {p: group for group in trainer.optimiser.param_groups for p in group["params"]}
    net = trainer.objective.network.backbone.net
    for name, share in shares.items():
        assert groups[net.get_parameter(f"{name}.weight")]["base_lr"] == pytest.approx(share * 1e-3)
    assert all((groups[p]["weight_decay"] > 0) == (p.ndim > 1) for p in trainer.trainable)


def test_a_step_drops_patches_and_the_two_views_take_turns(train, monkeypatch):
    tokens, views, top, outputs = [], [], BetweenBlocks.top, Trunk.outputs

    def counting(cut, hidden):
        tokens.append((cut.backbone.training, hidden.shape[1]))
        return top(cut, hidden)

    monkeypatch.setattr(BetweenBlocks, "top", counting)
    monkeypatch.setattr(Trunk, "outputs", lambda *given: views.append(given[3]) or outputs(*given))
    train()
    assert set(tokens) == {(True, 1 + 12), (False, 1 + 16)}
    first, second = (each for each in views if "mirrored" in each)
    assert all({*pair} == {"plain", "mirrored"} for pair in zip(first, second, strict=True))


def test_a_vits_top_learns_and_its_trunk_stays_as_it_was(train, weights):
    network, history = train({"train.epochs": 3, "train.min_steps": 120})
    assert history["loss"].iloc[-1] < 0.9 * history["loss"].iloc[1]
    assert history["map@r"].iloc[-1] > history["map@r"].iloc[0]
    state, pretrained = network.backbone.net.state_dict(), load_file(weights)
    blocks = [name for name in state if name.startswith("blocks")]
    moved = {
        name.split(".")[1] for name in blocks if not torch.equal(state[name], pretrained[name])
    }
    assert moved == set("2345")


def test_the_first_reliabilities_are_the_params(train):
    graph = train(
        {"train.epochs": 0, "model.reliabilities": [0.9, 0.3], "model.reliability_choices": []}
    )[0].graph
    torch.testing.assert_close((10 * graph.beta).sigmoid()[:, 0], torch.tensor([0.9, 0.3]))


def test_final_whitening_changes_the_model_and_not_the_training(train, birds):
    unvalidated = birds[birds["split"] != "validation"]
    (plain, history), (white, same) = (
        train({"model.final_whitening": power}, unvalidated) for power in (0, 1)
    )
    pd.testing.assert_frame_equal(history, same)
    torch.testing.assert_close(plain.backbone.state_dict(), white.backbone.state_dict())
    assert not torch.allclose(plain.projections[-1].weight, white.projections[-1].weight)


def test_test_images_are_never_opened_and_the_seed_decides_the_weights(train, birds):
    hidden = birds.assign(path=birds["path"].where(birds["split"] != "test", "missing.jpg"))
    first, again, other = train()[0], train(manifest=hidden)[0], train({"seed": 1})[0]
    torch.testing.assert_close(first.state_dict(), again.state_dict(), rtol=0, atol=0)
    assert not torch.equal(first.projections[0].weight, other.projections[0].weight)


def script_validation(monkeypatch, *scores):
    """Each candidate in turn gets the next scores, for four queries in two classes."""
    remaining = iter(scores)

    def validate(*_):
        return {}, dict.fromkeys(SCORES, (np.ones(4) * next(remaining)).tolist()) | {
            "class": [0, 0, 1, 1]
        }

    monkeypatch.setattr(candidates, "_validate", validate)


@pytest.mark.parametrize(("untrained", "kept"), [(0.6, 0), ([0.9, 0.9, 0.4, 0.4], 2)])
def test_the_last_epoch_is_kept_unless_another_is_clearly_better(
    train, monkeypatch, untrained, kept
):
    unblended = {"train.blend": 1, "train.blend_choices": []}
    script_validation(monkeypatch, untrained, 0.1, 0.5, 0)
    network, history = train(unblended)
    assert history["kept"].tolist() == [epoch == kept for epoch in range(3)]
    first = train(unblended | {"train.epochs": 0})[0]
    assert torch.equal(network.projections[2].weight, first.projections[2].weight) == (kept == 0)


def test_validation_can_choose_a_blend_of_the_first_and_the_last_weights(train, birds, monkeypatch):
    first, last = (
        train(
            {"train.epochs": epochs, "train.blend": 1, "model.reliability_choices": []},
            birds[birds["split"] != "validation"],
        )[0]
        for epochs in (0, 2)
    )
    script_validation(monkeypatch, 0.1, 0.2, 0.3, 0.5, 0.4)  # two epochs, and three blends
    network, history = train({"train.blend": 1, "train.blend_choices": [0.6, 0.3]})
    assert history.iloc[-1][["blend", "map@r", "kept"]].tolist() == [0.6, 0.5, 1]
    for name in ("backbone.net.blocks.5.mlp.fc1.weight", "projections.2.weight"):
        a, b, blend = (each.get_parameter(name) for each in (first, last, network))
        assert not torch.allclose(a, b)
        torch.testing.assert_close(blend, 0.4 * a + 0.6 * b)


@pytest.mark.parametrize(
    "changes", [{}, CONVOLUTIONAL | {"train.warmup_epochs": 1, "loss.base": "margin"}]
)
def test_a_resumed_run_ends_as_an_uninterrupted_one(train, tmp_path, monkeypatch, changes):
    expected, history = train(changes)
    step, steps = Trainer.step, []

    def failing(*args):
        steps.append(1)
        if len(steps) == 6:  # an epoch has four
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(Trainer, "step", failing)
    with pytest.raises(KeyboardInterrupt):
        train(changes, progress=tmp_path / "progress")
    network, resumed = train(changes, progress=tmp_path / "progress")
    assert len(steps) == 6 + 4
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), rtol=0, atol=0)
    pd.testing.assert_frame_equal(resumed, history)


def test_short_epochs_are_lengthened(train, monkeypatch):
    steps = []
    monkeypatch.setattr(Trainer, "step", lambda *_: steps.append(1) or torch.zeros(()))
    train({"train.min_steps": 21, "model.final_whitening": 0})
    assert len(steps) == 22


def test_a_non_finite_loss_names_the_step_and_is_not_saved(train, tmp_path):
    with pytest.raises(PdmlError, match=r"(?s)step \d of epoch 1.*train\.lr"):
        train({"train.lr.concentration": 1e6}, progress=tmp_path / "progress")
    assert len(torch.load(tmp_path / "progress")["history"]) == 1


FROZEN = {"model.levels": 1, "model.pooling": "native", "train.lr.backbone": 0}


@pytest.mark.parametrize("changes", [{}, FROZEN, CONVOLUTIONAL | {"augment.crop_scale": 1}])
def test_a_second_experiment_opens_no_image(birds, tiny, tmp_path, changes):
    first = fit(birds, tiny(changes), Runtime(), tmp_path, tmp_path / "a")[1]
    gone, other = birds.assign(path="missing.jpg"), tiny(changes | {"loss.omega": 20, "seed": 1})
    second = fit(gone, other, Runtime(), tmp_path, tmp_path / "b")[1]
    assert first["loss"][1] < second["loss"][1]


def test_training_without_the_cache_gives_the_same_model(train):
    cached, plain = train()[0], train({"hardware.cache_gb": 0})[0]
    images = torch.rand(4, 3, 64, 64)
    torch.testing.assert_close(cached(images).levels, plain(images).levels, rtol=0, atol=1e-3)


def test_a_refit_learns_the_held_out_classes_and_keeps_validations_choice(
    train, tiny, birds, tmp_path
):
    changes = CONVOLUTIONAL | {"train.min_steps": 240, "model.final_whitening": 0}
    network, test = train(changes)[0], rows_of(birds, "test")

    def score():
        items = embed(network, Pixels.of(test, network.preprocessing), Runtime())
        return score_queries(network.graph.metric(), items, Task.of(test))["map@r"].mean()

    before, beta = score(), network.graph.beta.clone()
    network = refit_network(network, birds, tiny(changes), 2, Runtime(), tmp_path, tmp_path / "p")
    assert score() > before + 0.1
    assert torch.equal(network.graph.beta, beta)
