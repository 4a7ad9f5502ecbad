"""A pool of worker processes, any of which may crash or hang without stopping the rest of the job."""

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
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import Any, Generic, TypeVar

from pebble import ProcessExpired, ProcessPool

from soundsight.errors import SoundsightError

Item = TypeVar("Item")
Result = TypeVar("Result")
Report = Callable[[float], None]  # a task calls this with the fraction that is done, to show that it is alive

PATIENCE = 60.0  # seconds that a task may go without reporting
_POLL_SECONDS = 0.25
_SECONDS_TO_STOP = 5.0
_TASKS_PER_WORKER = 2  # one running and one waiting, so that no worker idles
_ALL_LOST = "A decoding process was ended between files, perhaps for lack of memory. Repeat with fewer --workers."


@dataclass(frozen=True)
class Lost:
    """Takes the place of a task's result when its worker crashed or hung. `reason` says which."""

    reason: str


class _Heartbeat(ctypes.Structure):
    """Shared memory through which a running task reports that it is alive and how far it has come."""

    _fields_ = (("beats", ctypes.c_uint64), ("share", ctypes.c_double))


@dataclass
class _RunningTask(Generic[Item]):
    """A scheduled item, the slot of its heartbeat, and what that heartbeat last showed."""

    item: Item
    slot: int
    beats: int = 0
    share: float = 0.0
    quiet_seconds: float = 0.0


def usable_cores() -> int:
    """Return the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool(AbstractContextManager["WorkerPool"]):
    """A context manager for `workers` processes. They start with the first task, and import the module `preload`."""

    def __init__(self, workers: int, preload: str) -> None:
        self.workers = workers
        context: Any = _Context()
        self._heartbeats = context.RawArray(_Heartbeat, workers * _TASKS_PER_WORKER)
        self._pool = ProcessPool(
            workers, initializer=_start_worker, initargs=(self._heartbeats, preload), context=context
        )
        self._started = False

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
        """Run `function` on each item, staying at most two items per worker ahead of the caller.

        Args:
            function: Takes an item and a `Report`, which it must call regularly. Its exceptions are raised here.
            items: The items of work.
            advance: Is called with an item and the fraction of it that has just been done.
            patience: The seconds without a report after which a task is killed. The default is `PATIENCE`.

        Yields:
            Each item as it finishes, with its result or with `Lost`.

        Raises:
            SoundsightError: The whole pool has stopped working.
        """
        patience = patience or PATIENCE
        waiting = iter(items)
        free_slots = list(range(len(self._heartbeats)))
        tasks: dict[Future[Result], _RunningTask[Item]] = {}
        while True:
            if self._started and not self._pool.active:
                raise SoundsightError(_ALL_LOST)
            for slot, item in zip(free_slots[::-1], waiting, strict=False):
                self._heartbeats[free_slots.pop()] = _Heartbeat()
                self._started = True
                tasks[self._pool.schedule(_run_task, (function, item, slot))] = _RunningTask(item, slot)
            if not tasks:
                return
            before = time.monotonic()
            wait(tasks, _POLL_SECONDS, FIRST_COMPLETED)
            # Capped, so that time spent suspended does not count against a task.
            waited = min(time.monotonic() - before, 2 * _POLL_SECONDS)
            for future, task in list(tasks.items()):
                heartbeat = self._heartbeats[task.slot]
                quiet = future.running() and heartbeat.beats == task.beats
                task.quiet_seconds = task.quiet_seconds + waited if quiet else 0.0
                if task.quiet_seconds > patience:
                    future.cancel()  # pebble ends the worker and starts another
                finished = future.done()
                share = 1.0 if finished else max(task.share, min(heartbeat.share, 1.0))
                advance(task.item, share - task.share)
                task.beats, task.share = heartbeat.beats, share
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
    """A spawned process that does not run the parent's main script again, and does not receive Ctrl-C."""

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


_worker_heartbeats: Any = None


def _start_worker(heartbeats: Any, preload: str) -> None:
    global _worker_heartbeats
    _worker_heartbeats = heartbeats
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
    heartbeat = _worker_heartbeats[slot]

    def report(share: float) -> None:
        heartbeat.beats += 1
        heartbeat.share = share

    return function(item, report)
