"""Several processes that train as one. Together they take the batch, and get the gradients, of a single process."""

import gc
import io
import os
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

Value = TypeVar("Value")

# The others wait while the leader extracts features. It is torchrun that notices a dead process.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Distributed:
    """The default is a process that is alone, for which every method does nothing."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The leader alone keeps the clock, judges checkpoints and writes."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's part of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def from_main(self, work: Callable[[], Value]) -> Value:
        """The leader does `work` while the others wait, and all get its result, or the user's mistake."""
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
        if size < self.size:
            remedy = "Start fewer, raise --batch-size, or add footage."
            raise SoundsightError(f"A batch of {size} is too few for {self.size} processes. {remedy}")

    def gather(self, rows: Tensor) -> Tensor:
        """Every process's rows in order, with their gradients. Shares may differ in length."""
        if self.size == 1:
            return rows
        counts = torch.zeros(self.size, dtype=torch.long)
        counts[self.rank] = len(rows)
        dist.all_reduce(counts)
        before, after = int(counts[: self.rank].sum()), int(counts[self.rank + 1 :].sum())
        return _Sum.apply(F.pad(rows.float(), [0, 0] * (rows.dim() - 1) + [before, after]))

    def averaging_gradients(self, module: nn.Module) -> nn.Module:
        return module if self.size == 1 else DistributedDataParallel(module)

    def sharing_statistics(self) -> AbstractContextManager[object]:
        """Within this, batch norm sees the whole batch. Torch's own SyncBatchNorm does not run on a CPU."""
        return nullcontext() if self.size == 1 else _WholeBatchNorm()


SINGLE_PROCESS = Distributed()


@contextmanager
def join(device: torch.device) -> Iterator[tuple[Distributed, torch.device]]:
    """Meet the other processes that torchrun started, if it did, and take this one's own GPU."""
    if not dist.is_available() or not dist.is_torchelastic_launched() or dist.is_initialized():
        yield SINGLE_PROCESS, device
        return
    # Imported later, as an optimiser would, this keeps the group for good, and its threads can abort Python's exit.
    import_module("torch.distributed.nn")
    if device == torch.device("cuda"):
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        distributed = Distributed(dist.get_rank(), dist.get_world_size())
        with nullcontext() if distributed.is_main else redirect_stderr(io.StringIO()):  # one log is enough
            yield distributed, device
    finally:
        gc.collect()  # a dead DDP wrapper holds the group too
        dist.destroy_process_group()


class _Sum(torch.autograd.Function):
    """The sum over processes. Each uses the result, so its gradient is a sum over them too."""

    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(_: object, *gradients: Tensor) -> Tensor:
        return _Sum.apply(gradients[0])


class _WholeBatchNorm(TorchFunctionMode):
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
    if not training:
        return F.batch_norm(values, running_mean, running_var, weight, bias, False, momentum, eps)
    others, shape = [0, *range(2, values.dim())], [-1] + [1] * (values.dim() - 2)
    own_variance, own_mean = (part.double() for part in torch.var_mean(values.float(), others, correction=0))
    moments = torch.stack([torch.ones_like(own_mean), own_mean, own_variance + own_mean.square()])
    count, total, squares = _Sum.apply(moments * (values.numel() // values.shape[1]))
    mean = total / count
    variance = squares / count - mean.square()
    with torch.no_grad():
        running_mean.lerp_(mean.float(), momentum)
        running_var.lerp_((variance * count / (count - 1)).float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift.float().view(shape), values, scale.float().view(shape)).to(values.dtype)
