import numpy as np
import pytest
import torch
from pytorch_metric_learning.losses import ProxyAnchorLoss
from torch.nn.functional import cross_entropy, normalize
from torch.overrides import TorchFunctionMode

from pdml import PdmlError, ProbabilisticProxyLoss, VonMisesFisher, retrieval_metrics
from pdml.losses.distances import DISTANCES
from tests.support import assert_same_with_gradients

BATCHES = {
    "zero": lambda: (torch.zeros(4, 32), [0, 1, 2, 2]),
    "one zero": lambda: (torch.randn(4, 32) * torch.tensor([[0], [1], [1], [1]]), [0, 1, 2, 2]),
    "huge": lambda: (1e6 * normalize(torch.randn(4, 32)), [0, 1, 2, 2]),
    "single": lambda: (torch.randn(1, 32), [1]),
    "one class": lambda: (torch.randn(4, 32), [1, 1, 1, 1]),
}


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rescale", [True, False])
def test_loss_and_gradients_stay_finite(distance, dtype, rescale):
    for name, batch in BATCHES.items():
        loss = ProbabilisticProxyLoss(3, 32, distance, omega=1, rescale=rescale)
        embeddings, labels = batch()
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            value = loss(embeddings.requires_grad_(), torch.tensor(labels))
        gradients = torch.autograd.grad(value, [embeddings, *loss.parameters()])
        assert all(t.isfinite().all() and t.dtype == torch.float32 for t in (value, *gradients)), (
            name
        )


@pytest.mark.parametrize("distance", DISTANCES)
def test_defaults_train_an_ordinary_linear_head(distance):
    def draw(classes, each):
        labels = torch.arange(classes).repeat(each)
        signal = torch.randn(classes, 8)[labels] + 0.2 * torch.randn(len(labels), 8)
        return torch.cat([signal, 2 * torch.randn(len(labels), 24)], dim=1) / 10, labels

    (inputs, labels), (unseen, new_labels) = draw(40, 40), draw(20, 10)
    head, loss = torch.nn.Linear(32, 64), ProbabilisticProxyLoss(40, 64, distance)
    optimiser = torch.optim.Adam([*head.parameters(), *loss.parameters()], lr=0.01)
    assert retrieval_metrics(head(unseen), new_labels, nmi=False)["recall@1"] < 0.4
    for _ in range(120):
        optimiser.zero_grad()
        rows = torch.randperm(len(labels))[:256]
        loss(head(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    assert retrieval_metrics(head(unseen), new_labels, nmi=False)["recall@1"] > 0.8


def test_the_proxies_recover_the_shapes_of_anisotropic_classes():
    """A class spreads as 1 / K along each axis."""
    classes, size = 20, 128
    centres, shapes = normalize(torch.randn(classes, size)), 0.4 * torch.randn(classes, size)

    def draw(count):
        labels = torch.randint(classes, (count,))
        return 2.5 * centres[labels] + torch.randn(count, size) / shapes[labels].exp(), labels

    loss = ProbabilisticProxyLoss(classes, size, omega=0, draws=2, image_kappa=4 * size)
    loss.proxies.requires_grad_(False).copy_(centres)
    optimiser = torch.optim.Adam(loss.parameters(), lr=0.01)
    assert loss.anisotropy() == 0
    for _ in range(300):
        optimiser.zero_grad()
        loss(*draw(128)).backward()
        optimiser.step()
    learned, (points, labels) = loss.log_concentrations().detach(), draw(4000)
    assert np.corrcoef(learned.flatten(), shapes.flatten())[0, 1] > 0.7
    assert loss.anisotropy() == pytest.approx(learned.numpy().std(1, ddof=1).mean())
    assert loss.anisotropy() > 0.3
    by_shape = DISTANCES["nivmf"](points, centres, learned).argmin(1)
    by_angle = (points @ centres.T).argmax(1)
    assert (by_shape == labels).sum() > 1.1 * (by_angle == labels).sum()


@pytest.mark.parametrize("distance", ["el_vmf", "cos", "none"])
def test_isotropic_proxies_have_no_anisotropy(distance):
    loss = ProbabilisticProxyLoss(3, 8, distance)
    for parameter in loss.parameters():
        parameter.detach().normal_()
    assert loss.anisotropy() == 0


def test_the_gain_is_set_once_and_is_saved():
    loss, labels = ProbabilisticProxyLoss(3, 16), torch.tensor([0, 1])
    for norm in (0, 2, 50):
        loss(norm * normalize(torch.randn(2, 16)), labels)
    assert loss.state_dict()["gain"].item() == pytest.approx(16 / 2)


@pytest.mark.parametrize("labels", [[0, 0, 3, 1, 3, 3], [2] * 6])
def test_proxy_anchor_is_the_usual_cosine_form(labels):
    ours, theirs = ProbabilisticProxyLoss(5, 8, "none"), ProxyAnchorLoss(5, 8, margin=0.1, alpha=8)
    theirs.proxies = ours.proxies
    embeddings, labels = torch.randn(6, 8, requires_grad=True), torch.tensor(labels)
    expected = theirs(embeddings, labels)
    assert_same_with_gradients(
        ours(embeddings, labels), expected, [embeddings, ours.proxies], atol=1e-4, rtol=1e-4
    )


def test_the_total_is_nca_plus_omega_times_the_base():
    loss = ProbabilisticProxyLoss(5, 8, "cos", omega=3, logit_scale=9)
    embeddings, labels = normalize(torch.randn(6, 8)), torch.randint(5, (6,))
    nca = cross_entropy(9 * embeddings @ loss.proxies.T, labels)
    torch.testing.assert_close(
        loss(embeddings, labels), nca + 3 * loss.base(embeddings, labels, loss.proxies)
    )


def test_bad_arguments_are_named():
    with pytest.raises(PdmlError, match="el_nivmf, el_vmf"):
        ProbabilisticProxyLoss(3, 8, "cosine")
    with pytest.raises(PdmlError, match=r"\(B, 8\)"):
        ProbabilisticProxyLoss(3, 8)(torch.randn(2, 9), torch.tensor([0, 1]))


def test_a_batch_that_does_not_train_leaves_the_gain_open():
    loss, batch = ProbabilisticProxyLoss(3, 16), normalize(torch.randn(2, 16))
    assert loss.eval()(1e-4 * batch, [0, 1]).isfinite()
    with torch.no_grad():
        loss.train()(1e-4 * batch, [0, 1])
    loss(2 * batch, [0, 1])
    assert loss.gain.item() == pytest.approx(16 / 2)


@pytest.mark.parametrize("distance", [*DISTANCES, "none"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_loss_cast_to_16_bits_computes_in_32(distance, dtype):
    loss, batch = ProbabilisticProxyLoss(3, 16, distance, 1).to(dtype), torch.randn(4, 16).to(dtype)
    values = []
    for kind in (dtype, torch.float32):
        torch.manual_seed(0)
        values.append(loss.to(kind).eval()(batch.to(kind), [0, 1, 2, 2]))
        values[-1].backward()
    torch.testing.assert_close(*values)


def test_labels_may_take_any_form_but_must_be_class_numbers():
    loss, batch = ProbabilisticProxyLoss(3, 8, "cos"), torch.randn(2, 8)
    forms = [[0, 2], np.array([2, 0])[::-1], np.uint32([0, 2]), torch.tensor([0.0, 2.0])]
    assert {loss(batch, form).item() for form in forms} == {
        loss(batch, torch.tensor([0, 2])).item()
    }
    for wrong in ([0, 3], [-100, 1], [0.5, 1], [np.nan, 1], ["a", "b"]):
        with pytest.raises(PdmlError, match="labels must be"):
            loss(batch, wrong)


class OneChangeAtATime(TorchFunctionMode):
    """Fails on a `to` that would change the type and, were its input on MPS, the device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.to and result.dtype != args[0].dtype:
            assert not any(isinstance(each, torch.Tensor | torch.device) for each in args[1:])
        return result


@pytest.mark.parametrize("distance", DISTANCES)
def test_type_and_device_never_change_at_once(distance):
    loss, batch = ProbabilisticProxyLoss(3, 8, distance, 1), torch.randn(2, 8, requires_grad=True)
    with OneChangeAtATime():
        vmf = VonMisesFisher(batch, 5.0)
        values = [vmf.mean, vmf.entropy(), vmf.log_prob(vmf.rsample()), loss(batch, [0, 1])]
        values.append(torch.distributions.kl_divergence(vmf, vmf))
    assert {value.dtype for value in values} == {torch.float32}
