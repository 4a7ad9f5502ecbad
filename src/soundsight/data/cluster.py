"""Runs decoding and indexing on the machines of a Ray cluster. Ray is imported only once an address is given.

`connect` joins the cluster, and `Cluster.map` sends batches of files to workers, which may be lost at any moment. Each
worker decodes in a local process pool, so time limits and crashes are handled as on one machine.
"""

import logging
import math
import os
import secrets
import socket
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from soundsight.data.decoding import check_workers, decoding_pool
from soundsight.data.entry import Entry
from soundsight.data.estimate import Estimate, estimate
from soundsight.data.pool import WorkerPool
from soundsight.data.recording import Sampling
from soundsight.data.video import Video
from soundsight.errors import SoundsightError, requires_extra
from soundsight.progress import count, format_duration, note

_MAX_FILES_PER_CORE, _BYTES_PER_CORE = 32, 20e6  # limits of a batch; small files are sent together
_BATCHES_PER_WORKER = 4  # at least, so that all finish at about the same time
_ATTEMPTS = 3
_POLL_SECONDS = 0.5
_SECONDS_WITHOUT_WORKERS = 600
_EXIT_TIMEOUT = 5  # seconds
_TRIAL_WORKERS = 2

_MAX_CORES_PER_GPU = 8
_CONNECT_TIMEOUT = 10  # seconds


class Task(NamedTuple):
    """One item of work: an entry to decode, or a video with the path of its recording in a store."""

    thing: Entry | Video
    recording: Path | None = None

    @property
    def files(self) -> list[Path]:
        """The files that a worker must be able to read for this task."""
        source = self.thing.source
        return list(filter(None, (source.path, source.audio) if isinstance(self.thing, Entry) else (self.recording,)))


def entries_of(tasks: list[Task]) -> list[Entry]:
    """Return the entries among `tasks`, which are the items that still need decoding."""
    return [task.thing for task in tasks if isinstance(task.thing, Entry)]


# Returns a row for each task, with any data that the driver must save. A worker keeps its job between calls.
Job = Callable[[WorkerPool, list[Task]], list[tuple[Video, Any]]]


@dataclass(frozen=True)
class Cluster:
    """The workers to request from Ray. Get one from `connect`.

    Attributes:
        workers: The number of workers.
        cores: The CPU cores of each worker.
        gpus: The GPUs of each worker.
        cleanup: Closing this ends every worker.
    """

    workers: int
    cores: int = 1
    gpus: int = 0
    cleanup: ExitStack = field(default_factory=ExitStack, compare=False)

    def estimate(self, entries: list[Entry], sampling: Sampling) -> Estimate:
        """Estimate the cost of decoding `entries`, assuming that the cluster's cores are as fast as this machine's."""
        with decoding_pool(_TRIAL_WORKERS, len(entries)) as pool:
            cost = estimate(pool, entries, sampling)
        return replace(cost, seconds=cost.seconds * pool.workers / self.cores_for(len(entries)))

    def cores_for(self, files: int) -> int:
        """Return how many of the cluster's cores this number of files can keep busy."""
        return max(min(self.workers * self.cores, files), 1)

    def map(
        self, job: Job, tasks: list[Task], out: Path, advance: Callable[[float], None]
    ) -> Iterator[tuple[Video, Any]]:
        """Run `job` on the workers, and yield its result for each task as that finishes.

        Args:
            job: The function that each worker calls with a batch of tasks.
            tasks: The items of work.
            out: The output folder, which every worker must be able to write.
            advance: Is called with the number of bytes of footage just finished.

        Raises:
            SoundsightError: Workers cannot start, or do not share the files.
        """
        waiting = deque(self._batches(tasks))
        with self.cleanup:
            dispatcher = self.cleanup.enter_context(closing(_Dispatcher(self, job, out)))
            workers = min(self.workers, len(waiting))
            note(f"Asking Ray for {count(workers, 'worker')}{', each with a GPU' if self.gpus else ''}.")
            for _ in range(workers):
                dispatcher.add_worker()
            while waiting or dispatcher.is_busy:
                rows = dispatcher.step(waiting)
                yield from rows
                advance(sum(video.size for video, _ in rows))

    def _batches(self, tasks: list[Task]) -> Iterator["_Batch"]:
        most = min(_MAX_FILES_PER_CORE * self.cores, math.ceil(len(tasks) / self.workers / _BATCHES_PER_WORKER))
        batch, size = list[Task](), 0
        for task in tasks:
            batch.append(task)
            size += task.thing.size
            if len(batch) >= self.cores and (len(batch) >= most or size >= _BYTES_PER_CORE * self.cores):
                yield _Batch(batch)
                batch, size = [], 0
        if batch:
            yield _Batch(batch)


class _Batch(NamedTuple):
    """Tasks that are sent to a worker together."""

    tasks: list[Task]
    losses: int = 0  # workers that were lost while they held it


class _Call(NamedTuple):
    """A remote call that has not returned yet."""

    worker: Any
    batch: _Batch | None = None  # None while the worker starts, which lasts until Ray has room for it
    failed_starts: int = 0


class _Dispatcher:
    """Starts workers, gives each one batch at a time, and replaces those that are lost."""

    def __init__(self, cluster: Cluster, job: Job, out: Path) -> None:
        import ray

        self._ray, self._cores, self._job = ray, cluster.cores, ray.put(job)
        self._actor: Any = ray.remote(num_cpus=cluster.cores, num_gpus=cluster.gpus)(Worker)
        self._calls: dict[Any, _Call] = {}
        self._exiting: list[Any] = []
        self._last_busy = time.monotonic()
        self._token = out.absolute() / f".partial-{secrets.token_hex(8)}"
        self._token.touch()

    @property
    def is_busy(self) -> bool:
        return any(call.batch for call in self._calls.values())

    def add_worker(self, failed_starts: int = 0) -> None:
        worker = self._actor.remote()
        self._calls[worker.start.remote(self._job, self._cores, self._token)] = _Call(worker, None, failed_starts)

    def step(self, waiting: deque[_Batch]) -> list[tuple[Video, Any]]:
        """Wait briefly for a worker to finish, give it the next batch, and return the results of its last one."""
        ray, was_busy = self._ray, self.is_busy
        done, _ = ray.wait(list(self._calls), timeout=_POLL_SECONDS)
        if done or was_busy:
            self._last_busy = time.monotonic()
        elif time.monotonic() - self._last_busy > _SECONDS_WITHOUT_WORKERS:
            raise SoundsightError(
                f"The Ray cluster has had no room for a worker for {format_duration(_SECONDS_WITHOUT_WORKERS)}. "
                "Free or add machines, then repeat the command; finished work is kept."
            )
        if not done:
            return []
        call = self._calls.pop(done[0])
        try:
            rows = ray.get(done[0]) or []
        except ray.exceptions.RayError as error:
            ray.kill(call.worker)
            if call.batch and isinstance(error, ray.exceptions.RayTaskError):
                raise error.cause from None
            return self._replace_worker(call, error, waiting)
        if waiting:
            batch = waiting.popleft()
            seen = list(filter(os.path.exists, (file for task in batch.tasks for file in task.files)))
            self._calls[call.worker.work.remote(batch.tasks, seen)] = _Call(call.worker, batch)
        else:  # killing it would leave its pool's semaphores behind
            self._exiting.append(call.worker.__ray_terminate__.remote())
        return rows

    def close(self) -> None:
        for call in self._calls.values():
            self._ray.kill(call.worker)
        self._token.unlink(missing_ok=True)
        if self._exiting:
            self._ray.wait(self._exiting, num_returns=len(self._exiting), timeout=_EXIT_TIMEOUT)

    def _replace_worker(self, call: _Call, error: Exception, waiting: deque[_Batch]) -> list[tuple[Video, Any]]:
        """Replace a lost worker. Its files are retried one at a time, in case one of them was the cause."""
        cause = getattr(error, "cause", None)
        if isinstance(cause, SoundsightError):
            raise cause from None
        if call.batch is None:
            if call.failed_starts + 1 >= _ATTEMPTS:
                raise SoundsightError(
                    f"A Ray worker cannot start ({str(cause or error).strip().splitlines()[-1]}). "
                    "Install the same soundsight, Ray and Python on every machine."
                )
            self.add_worker(call.failed_starts + 1)
            return []
        self.add_worker()
        tasks, losses = call.batch.tasks, call.batch.losses + 1
        if losses < _ATTEMPTS:
            note(f"Lost a Ray worker. Trying its {count(len(tasks), 'file')} again.")
            waiting.extendleft(_Batch([task], losses) for task in tasks)
            return []
        reason = f"{losses} Ray workers were lost on it, perhaps for lack of memory"
        return [(Video.unread(task.thing, "skipped", reason, retry=True), None) for task in tasks]


class Worker:
    """The Ray actor that runs a job on one machine."""

    def start(self, job: Job, cores: int, token: Path) -> None:
        """Keep `job`, and start a pool of `cores` decoding processes.

        `token` is a file that the driver has just made in the output folder. If the worker cannot see it or write
        beside it, the folder is not shared, and `SoundsightError` is raised.
        """
        try:
            token.stat()
            tempfile.TemporaryFile(dir=token.parent, prefix=".partial-").close()
        except OSError:
            raise _not_shared("write to", token.parent) from None
        self._job, self._pool = job, decoding_pool(cores, cores)  # its processes end with this one

    def work(self, tasks: list[Task], seen_by_driver: list[Path]) -> list[tuple[Video, Any]]:
        """Run the job on `tasks`. Raises `SoundsightError` if a file that the driver can see is missing here."""
        for path in seen_by_driver:
            try:
                path.stat()
            except OSError:
                raise _not_shared("see", path) from None
        return self._job(self._pool, tasks)


def _not_shared(verb: str, path: Path) -> SoundsightError:
    return SoundsightError(
        f"The Ray worker on {socket.gethostname()} cannot {verb} {path}. "
        "Mount the footage and the output at the same paths on every machine, then repeat the command."
    )


@contextmanager
def connect(address: str | None, workers: int | None, device: str = "cpu") -> Iterator[Cluster | None]:
    """Join a running Ray cluster for the length of the block. An existing connection is reused and left open.

    Args:
        address: "auto" or HOST:PORT. If it is None, the block gets None and Ray is not imported.
        workers: The number of workers. By default there is one for each GPU, or else for each core.
        device: "auto", "cpu" or "cuda".

    Raises:
        SoundsightError: Ray is not installed, or the cluster cannot be reached or lacks the devices.
    """
    if address is None:
        yield None
        return
    check_workers(workers)
    if device not in ("auto", "cpu", "cuda"):
        raise SoundsightError(f"--device is {device}, and Ray hands out the devices. Give auto, cpu or cuda.")
    with requires_extra("ray", "--ray"):
        import ray
    with ExitStack() as undo:
        undo.enter_context(redirect_stdout(sys.stderr))  # where Ray tells of lost workers
        if not ray.is_initialized():
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
            try:
                _check_address(address)
                ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError) as error:
                raise SoundsightError(
                    f"Cannot join the Ray cluster {address} ({str(error).splitlines()[0]}). "
                    "Start one with `ray start`, and on one of its machines give --ray auto or its HOST:PORT."
                ) from None
            undo.callback(ray.shutdown)
        cluster = _plan_workers([node["Resources"] for node in ray.nodes() if node["Alive"]], workers, device)
        with cluster.cleanup:  # after Ctrl-C too
            yield cluster


def _check_address(address: str) -> None:
    """Fail quickly on a bad address. Ray would retry for minutes, and would start a cluster for `local`."""
    if address != "auto":
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("that is not an address")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT).close()


def _plan_workers(nodes: list[dict[str, float]], workers: int | None, device: str) -> Cluster:
    """Plan one worker for each GPU, with a share of its machine's cores for decoding, or else one for each core."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and node.get("CPU", 0) >= 1]
    if device == "cuda" or (device == "auto" and with_gpus):
        if not with_gpus:
            raise SoundsightError("The Ray cluster has no GPU. Add a machine with one, or give --device cpu.")
        cores = min(_MAX_CORES_PER_GPU, *(max(int(node["CPU"] / node["GPU"]), 1) for node in with_gpus))
        return Cluster(workers or sum(int(node["GPU"]) for node in with_gpus), cores, gpus=1)
    if not (workers := workers or sum(int(node.get("CPU", 0)) for node in nodes)):
        raise SoundsightError("The Ray cluster has no cores. Add machines, or give --workers to wait for that many.")
    return Cluster(workers)
