"""Data-parallel training under torchrun.

The processes split each batch between them, and get the same gradients that a single process would.
"""

import gc
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from soundsight.errors import SoundsightError
from soundsight.models.devices import own_device
from soundsight.progress import note

Value = TypeVar("Value")

# The reduced wait while the main process extracts features. It is torchrun that notices a dead process.
_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class Distributed:
    """This process's `rank` among `size` training processes, and the operations that they do together.

    The default is a single process, for which no method communicates.
    """

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the main process, which alone keeps the clock, evaluates and writes files."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """Return this process's slice of `count` items."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def from_main(self, work: Callable[[], Value]) -> Value:
        """Run `work` in the main process while the others wait, and return its result in all of them.

        If it raises a `SoundsightError`, every process raises it.
        """
        if self.size == 1:
            return work()
        box: list[Any] = [None]
        try:
            box = [work()] if self.is_main else box
        except SoundsightError as error:
            box = [SoundsightError(str(error))]
        dist.broadcast_object_list(box, 0, device=torch.device("cpu"))
        if isinstance(box[0], SoundsightError):
            raise box[0]
        return box[0]

    def require_batch(self, size: int) -> None:
        """Raise a `SoundsightError` if a batch of `size` would leave a process with nothing."""
        if size < self.size:
            remedy = "Start fewer, raise --batch-size, or add footage."
            raise SoundsightError(f"A batch of {size} is too few for {self.size} processes. {remedy}")

    def gather(self, rows: Tensor) -> Tensor:
        """Concatenate the `rows` of all processes in order of rank, keeping gradients. Lengths may differ."""
        if self.size == 1:
            return rows
        counts = torch.zeros(self.size, dtype=torch.long)
        counts[self.rank] = len(rows)
        dist.all_reduce(counts)
        before, after = int(counts[: self.rank].sum()), int(counts[self.rank + 1 :].sum())
        return _AllReduceSum.apply(F.pad(rows.float(), [0, 0] * (rows.dim() - 1) + [before, after]))

    def data_parallel(self, module: nn.Module) -> nn.Module:
        """Wrap `module` so that its gradients are averaged over the processes."""
        return module if self.size == 1 else DistributedDataParallel(module)

    def sync_batch_norm(self) -> AbstractContextManager[object]:
        """Return a context in which batch norm uses the statistics of all processes together.

        Torch's own SyncBatchNorm does not run on a CPU.
        """
        return nullcontext() if self.size == 1 else _SyncBatchNorm()


SINGLE_PROCESS = Distributed()


@contextmanager
def join(device: torch.device) -> Iterator[tuple[Distributed, torch.device]]:
    """Join torchrun's process group, if there is one, and yield a `Distributed` and this process's own device."""
    if not dist.is_available() or not dist.is_torchelastic_launched() or dist.is_initialized():
        yield SINGLE_PROCESS, device
        return
    # If an optimiser imports this later, it holds on to the process group, whose threads can then abort Python's exit.
    import_module("torch.distributed.nn")
    if device.type == "cuda":
        torch.cuda.set_device(device := own_device(device))
    has_nccl = device.type == "cuda" and dist.is_nccl_available()  # Windows has none
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=_TIMEOUT)
    try:
        distributed = Distributed(dist.get_rank(), dist.get_world_size())
        with nullcontext() if distributed.is_main else redirect_stderr(io.StringIO()):  # one log is enough
            yield distributed, _common_device(device)
    finally:
        gc.collect()  # a dead DDP wrapper holds the group too
        dist.destroy_process_group()


def _common_device(device: torch.device) -> torch.device:
    """Return `device`, or the CPU if any process has no GPU, since the others would wait for that one for ever."""
    dist.all_reduce(on_cpu := torch.tensor(int(device.type == "cpu")))
    if 0 < on_cpu < dist.get_world_size():
        note("Not every process has a GPU that works, so they all train on the CPU. Start fewer to use the GPUs.")
        return torch.device("cpu")
    return device


class _AllReduceSum(torch.autograd.Function):
    """A differentiable sum over processes. Each one uses the result, so the gradient is such a sum too."""

    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(_: object, *gradients: Tensor) -> Tensor:
        return _AllReduceSum.apply(gradients[0])


class _SyncBatchNorm(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))


def _batch_norm(
    values: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Do what `F.batch_norm` does, with the mean and variance taken over all processes."""
    if not training:
        return F.batch_norm(values, running_mean, running_var, weight, bias, False, momentum, eps)
    reduced, shape = [0, *range(2, values.dim())], [-1] + [1] * (values.dim() - 2)
    own_variance, own_mean = (part.double() for part in torch.var_mean(values.float(), reduced, correction=0))
    moments = torch.stack([torch.ones_like(own_mean), own_mean, own_variance + own_mean.square()])
    count, total, squares = _AllReduceSum.apply(moments * (values.numel() // values.shape[1]))
    mean = total / count
    variance = squares / count - mean.square()
    with torch.no_grad():
        running_mean.lerp_(mean.float(), momentum)
        running_var.lerp_((variance * count / (count - 1)).float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift.float().view(shape), values, scale.float().view(shape)).to(values.dtype)
