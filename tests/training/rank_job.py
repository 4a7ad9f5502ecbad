"""What each process of a test's torchrun does: rank_job.py STORE OUT RECIPE STEPS [STEP_TO_DIE_AT]."""

import itertools
import os
import signal
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import soundsight
from soundsight.training import loop


def train(store, out, recipe, steps, die_at=None):
    """Writes the first step's gradients beside `out`."""
    rank, numbers = os.environ.get("RANK", "0"), itertools.count()

    def before_step(optimiser, *_):
        number = next(numbers)
        if number == 0:
            torch.save([p.grad for p in optimiser.param_groups[0]["params"]], f"{out}-gradients-{rank}.pt")
        if rank == "1" and str(number) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    with register_optimizer_step_pre_hook(before_step):
        soundsight.train(store, out, recipe=Path(recipe), steps=int(steps), batch_size=9)


def in_float32():
    return {}


if __name__ == "__main__":
    torch.cpu.get_capabilities, loop._SECONDS_BETWEEN_CHECKPOINTS = in_float32, 0
    train(*sys.argv[1:])
