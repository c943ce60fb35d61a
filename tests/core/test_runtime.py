import subprocess
import sys

import pytest
import torch

from pdml import PdmlError
from pdml.core.runtime import Runtime, fast_layout, full_precision


@pytest.fixture
def no_accelerator(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)


@pytest.mark.parametrize("device", ["cuda", "cuda:1", "mps", "gpu"])
def test_a_device_that_is_demanded_must_be_there(no_accelerator, device):
    with pytest.raises(PdmlError, match=f"cannot use the device {device}"):
        Runtime.alone(device)


def test_a_gpu_that_cannot_be_used_is_announced(no_accelerator, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with caplog.at_level("INFO"):
        Runtime.start("auto")
    assert "cannot use this machine's GPU" in caplog.text
    assert "running on cpu" in caplog.text


def test_mps_does_not_get_channels_last():
    assert fast_layout(torch.device("mps")) == torch.contiguous_format


@pytest.mark.parametrize(
    ("setting", "check"),
    [
        ("torch.set_float32_matmul_precision('high')", "torch.get_float32_matmul_precision()"),
        ("torch.backends.cudnn.allow_tf32 = False", "torch.backends.cudnn.allow_tf32"),
        ("torch.backends.fp32_precision = 'tf32'", "torch.backends.cuda.matmul.fp32_precision"),
    ],
)
def test_the_guard_leaves_the_callers_settings_alone(setting, check):
    """In a process of its own, as torch remembers which of its two interfaces was used."""
    code = f"""
import torch
from pdml.core.runtime import full_precision
{setting}
before = {check}
with full_precision():
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"
assert {check} == before
if torch.backends.fp32_precision == "tf32":
    torch.backends.fp32_precision = "ieee"
    assert {check} == "ieee"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_guards_may_overlap_as_those_of_two_threads_do():
    switch, (first, second) = torch.backends.cudnn.conv, (full_precision(), full_precision())
    before = switch.fp32_precision
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = switch.fp32_precision
    second.__exit__(None, None, None)
    assert (during, switch.fp32_precision) == ("ieee", before)
