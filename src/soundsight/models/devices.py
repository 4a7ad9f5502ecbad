"""Where a network runs, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from soundsight.errors import SoundsightError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, number in present.items() if number))
    kind, _, index = name.lower().partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= present.get(kind, 0):
        choices = ", ".join(kind for kind, number in present.items() if number)
        raise SoundsightError(f"This machine has no device {name!r}. Give --device auto, or one of: {choices}.")
    return torch.device(name.lower())


def fast_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_used = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can hold torch back
        native = device.type == "cpu" and is_used and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled=native)


def full_precision(tensor: torch.Tensor) -> torch.autocast:
    """Suspends `fast_precision`, for arithmetic on `tensor` that three digits would spoil."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
