"""The device, the precision and the processes that work together."""

import atexit
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.core.progress import progress

log = logging.getLogger(__name__)

T = TypeVar("T")
_CHOICES = "choose auto, cpu, cuda or mps"


@dataclass(frozen=True)
class Runtime:
    """Where this process computes, and its place among the others. By default, alone on a CPU."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009
    workers: int = 0
    rank: int = 0
    processes: int = 1

    @classmethod
    def alone(cls, device: str = "auto") -> "Runtime":
        """One process on the named device. `auto` is CUDA, else MPS, else the CPU."""
        found = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
        if device == "auto":
            device = next(name for name in found if found[name])
            if device == "cpu" and torch.cuda.device_count():
                log.warning("torch cannot use this machine's GPU: %s.", _why_no_cuda())
        kind = str(device).partition(":")[0]
        if not found.get(kind):
            why = {"cuda": _why_no_cuda(), "mps": "it needs a Mac with Apple's own processor"}
            raise PdmlError(f"cannot use the device {device}: {why.get(kind, _CHOICES)}")
        try:
            return cls(torch.empty(0, device=device).device)  # as tensors will name it
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise PdmlError(f"cannot use the device {device}: {cause}") from error

    @classmethod
    def start(cls, device: str, workers: int | None = None) -> "Runtime":
        """A stage's: like `alone`, but with image loaders, and joined to `launch`'s processes."""
        runtime = cls.alone(device)
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            runtime = cls._joined(runtime.device.type)
        if workers is None:
            workers = 0 if runtime.device.type == "cpu" else min(8, os.cpu_count() or 1)
        is_cuda = runtime.device.type == "cuda"
        card = f" ({torch.cuda.get_device_name(runtime.device)})" if is_cuda else ""
        log.info("running on %s%s", runtime.device, card)
        return replace(runtime, workers=workers)

    @classmethod
    def _joined(cls, kind: str) -> "Runtime":
        if kind == "mps":
            raise PdmlError("MPS takes one process: lower hardware.processes, or choose the cpu")
        device = torch.device(kind)
        if kind == "cuda":
            if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
                raise PdmlError("hardware.processes is more than this machine's GPUs")
            device = torch.device(kind, int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if kind == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
        return cls(device, rank=dist.get_rank(), processes=dist.get_world_size())

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def has_bfloat16(self) -> bool:
        """Whether the device computes in bfloat16, and does not merely emulate it."""
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return self.device.type == "cpu" and _cpu_has_bfloat16()

    def dtype(self, precision: str) -> torch.dtype:
        """The backbone's type in training. `auto` is 16 bits where the hardware computes in it."""
        if precision != "auto":
            return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
        if self.has_bfloat16:
            return torch.bfloat16
        return torch.float16 if self.device.type == "cuda" else torch.float32

    def inference_dtype(self) -> torch.dtype:
        """bfloat16 where the hardware computes in it, unless the user has asked for float32."""
        is_fast = self.has_bfloat16 and not os.environ.get("PDML_FLOAT32")
        return torch.bfloat16 if is_fast else torch.float32

    def own_rows(self, count: int) -> np.ndarray:
        """This process's run of the rows 0 … count − 1."""
        return np.array_split(np.arange(count), self.processes)[self.rank]

    def own_batches(self, count: int) -> list[np.ndarray]:
        """For inference. On a CPU, a small batch stays in the cache and is a fifth faster."""
        rows, batch_size = self.own_rows(count), 8 if self.device.type == "cpu" else 32
        return [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]

    def own_part(self, tensor: Tensor) -> Tensor:
        """This process's rows of a whole batch."""
        return tensor.chunk(self.processes)[self.rank]

    def collect(self, items: list[T]) -> list[T]:
        """Every process's items, in the order of the ranks."""
        if self.processes == 1:
            return items
        lists: list[Any] = [None] * self.processes
        dist.all_gather_object(lists, items)
        return [item for each in lists for item in each]

    def from_first(self, compute: Callable[[], T]) -> T:
        """What the first process computes, for all. Machines may round or order differently."""
        return self.collect([compute()] if self.is_first else [])[0]

    def gather(self, tensor: Tensor) -> Tensor:
        """Every process's rows, for a loss that each computes in full.

        Only its own rows carry a gradient, multiplied to undo the averaging over the processes.
        """
        if self.processes == 1:
            return tensor
        own = tensor.detach().contiguous()
        parts = [torch.empty_like(own) for _ in range(self.processes)]
        dist.all_gather(parts, own)
        parts[self.rank] = own + self.processes * (tensor - own)
        return torch.cat(parts)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over the processes, in place."""
        if self.processes > 1:
            dist.all_reduce(tensor)
        return tensor

    def progress(self, items: Iterable[T], name: str, total: int) -> Iterable[T]:
        """A progress bar, on the first process, once the work has taken a moment."""
        return progress(items, name, total) if self.is_first else items


@cache
def _cpu_has_bfloat16() -> bool:
    """Whether the processor computes in bfloat16, and oneDNN has not been told not to use that."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "this build of torch has no CUDA"
    return f"it needs an NVIDIA GPU, and a driver for CUDA {torch.version.cuda} or later"


def fast_layout(device: torch.device) -> torch.memory_format:
    """Channels last, in which convolutions run faster, but which gives wrong results on MPS."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Run the backbone in `dtype`, which may be float32."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@contextmanager
def full_precision() -> Iterator[None]:
    """Compute float32 as float32, whatever TF32, bfloat16 or autocast the caller has switched on.

    It is also a decorator. The caller's settings are restored afterwards.
    """
    with ExitStack() as stack:
        stack.enter_context(_IEEE)
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


class _Ieee:
    """torch's switches are the whole process's: the first thread in sets them, the last resets."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        cuda: Any = torch.backends.cuda
        cudnn: Any = torch.backends.cudnn
        cpu: Any = torch.backends.mkldnn
        with self.lock:
            self.users += 1
            for switch in (
                (cuda.matmul, cudnn.conv, cpu.matmul, cpu.conv) if self.users == 1 else ()
            ):
                self.undo.callback(_restore, switch, switch.fp32_precision)
                switch.fp32_precision = "ieee"

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()


_IEEE = _Ieee()


def _restore(switch: Any, precision: str) -> None:
    """A switch that only followed the general setting must go on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


def launch(module: str, processes: int, machines: int = 1, address: str = "") -> bool:
    """Run `python -m module` in several processes. False if this process should do the work.

    Each machine but the first sets the variable PDML_MACHINE to its number.
    """
    if processes * machines == 1 or "LOCAL_RANK" in os.environ:
        return False
    meeting = ["--standalone", "--local-addr=127.0.0.1"]
    if machines > 1:
        host, port = address.split(":")
        meeting = [f"--master-addr={host}", f"--master-port={port}", f"--nnodes={machines}"]
        meeting.append(f"--node-rank={os.environ.get('PDML_MACHINE', '0')}")
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    if subprocess.run([*launcher, *meeting, "-m", module], check=False).returncode:
        raise PdmlError(f"a process of {module} failed; its message is above")
    return True
