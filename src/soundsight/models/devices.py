"""Choosing the device that a network runs on, and what depends on it: precision, layout, random state and threads."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from soundsight.errors import SoundsightError, is_out_of_memory
from soundsight.progress import note

_MPS_LOCK = threading.RLock()
_this_thread = threading.local()


def choose_device(name: str = "auto") -> torch.device:
    """Return the device called `name`, such as "cpu" or "cuda:1". "auto" is the first to work of CUDA, MPS and the CPU.

    Raises:
        SoundsightError: If this machine has no such device, or it does not work.
    """
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    kinds = tuple(kind for kind, number in present.items() if number)
    if name == "auto":
        return _first_that_works(kinds)
    kind, _, index = name.lower().partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= present.get(kind, 0):
        choices = ", ".join(kinds)
        raise SoundsightError(f"This machine has no device {name!r}. Give --device auto, or one of: {choices}.")
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    if kind != "cpu":
        _require_working(device)
    return device


@cache  # so that a command keeps to one device, and gives its reason once
def _first_that_works(kinds: tuple[str, ...]) -> torch.device:
    for kind in kinds[:-1]:
        try:
            return choose_device(kind)
        except SoundsightError as error:
            note(f"{error} The CPU is used for now.")
    return torch.device("cpu")


def own_device(device: torch.device) -> torch.device:
    """Return the GPU of this process's local rank if torchrun started it and `device` is just "cuda"."""
    is_shared = device == torch.device("cuda") and "TORCHELASTIC_RUN_ID" in os.environ
    return torch.device("cuda", int(os.environ["LOCAL_RANK"])) if is_shared else device


@cache
def _require_working(device: torch.device) -> None:
    """Compute something on a GPU. Torch lists one even if its driver is too old, or the build has no kernels for it."""
    if device.type == "mps" and "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1":
        problem = "The processes of torchrun cannot exchange tensors that are on mps."
        raise SoundsightError(f"{problem} Train without torchrun, or give --device cpu.")
    device = own_device(device)
    try:
        with taking_turns(), warnings.catch_warnings(action="ignore"):  # torch's warnings say what its error does
            ones = torch.ones(2, 2, 2, 2, dtype=torch.float32, device=device)
            F.conv2d(ones @ ones, ones).sum().item()  # cuBLAS and cuDNN have kernels of their own
    except Exception as error:  # torch raises several classes, one of them AssertionError
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        remedy = "Update its driver, install a torch build that suits it (see docs/install.md)"
        remedy = "Close the programs that fill it" if is_out_of_memory(error) else remedy
        raise SoundsightError(f"The device {device} does not work ({cause}). {remedy}, or give --device cpu.") from None


@contextmanager
def taking_turns() -> Iterator[None]:
    """On a machine with MPS, run each torch operation of the block while no other such block is running one.

    Metal aborts the process if two threads use it at once (pytorch#197805). The lock is held for one operation at a
    time, so a long task does not hold up a short one. This also serves as a decorator.
    """
    if getattr(_this_thread, "takes_turns", False) or not torch.backends.mps.is_available():
        yield
        return
    _this_thread.takes_turns = True
    try:
        with _LockEachOperation():
            yield
    finally:
        _this_thread.takes_turns = False


class _LockEachOperation(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        with _MPS_LOCK:
            return func(*args, **(kwargs or {}))


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and of `device`. `torch.manual_seed` would seed those of the other GPUs too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def keeping_generators(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that leaves the generators of the CPU and of `device` as it found them."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def convolution_layout(planes: torch.Tensor) -> torch.Tensor:
    """Lay out (batch, channels, ...) for 2-D or 3-D convolutions that learn, which are quickest with channels last.

    On MPS that layout crashes or corrupts the backward pass of batch norm and pooling (pytorch#175189, #175190).
    """
    if planes.is_mps:
        return planes.contiguous()
    return planes.contiguous(memory_format=torch.channels_last if planes.dim() == 4 else torch.channels_last_3d)


def fast_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if the hardware supports it. Emulating it would be slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_used = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can hold torch back
        native = device.type == "cpu" and is_used and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled=native)


def full_precision(tensor: torch.Tensor) -> torch.autocast:
    """Return a context that suspends `fast_precision` on `tensor`'s device, where bfloat16 is too coarse."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Make torch use `count` CPU threads within the `with` block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
