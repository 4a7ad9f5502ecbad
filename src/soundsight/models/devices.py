"""Choosing the device, the floating-point precision and the number of threads that a network runs with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from soundsight.errors import SoundsightError


def choose_device(name: str = "auto") -> torch.device:
    """Return the device called `name`, such as "cpu" or "cuda:1". "auto" prefers CUDA, then MPS, then the CPU.

    Raises:
        SoundsightError: If this machine has no such device.
    """
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, number in present.items() if number))
    kind, _, index = name.lower().partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= present.get(kind, 0):
        choices = ", ".join(kind for kind, number in present.items() if number)
        raise SoundsightError(f"This machine has no device {name!r}. Give --device auto, or one of: {choices}.")
    return torch.device(name.lower())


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
