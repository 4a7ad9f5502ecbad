"""Worker processes that may crash or hang without harm to the rest of the job."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import Any, Generic, Self, TypeVar

from pebble import ProcessExpired, ProcessPool

from soundsight.errors import SoundsightError

Item = TypeVar("Item")
Result = TypeVar("Result")
Report = Callable[[float], None]  # a task's sign of life, with the share of its work that is done

PATIENCE = 60.0  # seconds that a task may go without a sign of life
_POLL_SECONDS = 0.25
_SECONDS_TO_STOP = 5.0
_TASKS_PER_WORKER = 2  # one running and one waiting, so that no worker idles
_ALL_LOST = "A decoding process was ended between files, perhaps for lack of memory. Repeat with fewer --workers."


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task whose worker crashed or hung."""

    reason: str


class _Pulse(ctypes.Structure):
    """What a running task shares with the parent."""

    _fields_ = (("beats", ctypes.c_uint64), ("share", ctypes.c_double))


@dataclass
class _Task(Generic[Item]):
    item: Item
    slot: int
    beats: int = 0
    share: float = 0.0
    quiet_seconds: float = 0.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    """A context manager. Workers start with the first task, and each imports the module `preload` as it starts."""

    def __init__(self, workers: int, preload: str) -> None:
        self.workers = workers
        context: Any = _Context()
        self._pulses = context.RawArray(_Pulse, workers * _TASKS_PER_WORKER)
        self._pool = ProcessPool(workers, initializer=_start_worker, initargs=(self._pulses, preload), context=context)
        self._started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._started:
            self._pool.stop()
            # Ctrl-C can leave this thread holding a task's lock, for which one of pebble's would then wait for ever.
            (stopping := threading.Thread(target=self._pool.join, daemon=True)).start()
            stopping.join(_SECONDS_TO_STOP if kind is KeyboardInterrupt else None)

    def map(
        self,
        function: Callable[[Item, Report], Result],
        items: Iterable[Item],
        advance: Callable[[Item, float], None] = lambda item, share: None,
        patience: float | None = None,
    ) -> Iterator[tuple[Item, Result | Lost]]:
        """Yield each item with its result as it finishes, at most two items a worker ahead of the consumer.

        `advance` hears of each further share of an item that is done. What `function` raises is raised here.
        """
        patience = patience or PATIENCE
        waiting = iter(items)
        free_slots = list(range(len(self._pulses)))
        tasks: dict[Future[Result], _Task[Item]] = {}
        while True:
            if self._started and not self._pool.active:
                raise SoundsightError(_ALL_LOST)
            for slot, item in zip(free_slots[::-1], waiting, strict=False):
                self._pulses[free_slots.pop()] = _Pulse()
                self._started = True
                tasks[self._pool.schedule(_run_task, (function, item, slot))] = _Task(item, slot)
            if not tasks:
                return
            before = time.monotonic()
            wait(tasks, _POLL_SECONDS, FIRST_COMPLETED)
            # Capped, so that time spent suspended does not count against a task.
            waited = min(time.monotonic() - before, 2 * _POLL_SECONDS)
            for future, task in list(tasks.items()):
                pulse = self._pulses[task.slot]
                quiet = future.running() and pulse.beats == task.beats
                task.quiet_seconds = task.quiet_seconds + waited if quiet else 0.0
                if task.quiet_seconds > patience:
                    future.cancel()  # pebble ends the worker and starts another
                finished = future.done()
                share = 1.0 if finished else max(task.share, min(pulse.share, 1.0))
                advance(task.item, share - task.share)
                task.beats, task.share = pulse.beats, share
                if finished:
                    free_slots.append(tasks.pop(future).slot)
                    yield task.item, _outcome(future, patience)


def _outcome(future: Future[Result], patience: float) -> Result | Lost:
    if future.cancelled():
        return Lost(f"the decoder made no progress for {patience:g} s")
    try:
        return future.result()
    except ProcessExpired as error:
        return Lost(f"the decoder crashed (exit code {error.exitcode})")
    except BrokenProcessPool:
        raise SoundsightError(_ALL_LOST) from None


class _Process(SpawnProcess):
    def start(self) -> None:
        with ExitStack() as undo:
            # Spawning runs the parent's main script again in the child, unless there seems to be none.
            undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
            sys.modules["__main__"] = ModuleType("__main__")
            if sys.platform != "win32":
                # The child inherits the mask, so Ctrl-C cannot reach it even while it starts.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            super().start()


class _Context(SpawnContext):
    Process = _Process


_worker_pulses: Any = None


def _start_worker(pulses: Any, preload: str) -> None:
    global _worker_pulses
    _worker_pulses = pulses
    # Pebble's handler is Python code, which does not run while a decoder hangs.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    # Otherwise the import happens as the first task is unpickled, under a lock that all workers share.
    import_module(preload)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_task(function: Callable[[Item, Report], Result], item: Item, slot: int) -> Result:
    pulse = _worker_pulses[slot]

    def report(share: float) -> None:
        pulse.beats += 1
        pulse.share = share

    return function(item, report)
