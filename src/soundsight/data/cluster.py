"""What runs on the cluster. Each worker decodes in a local pool, so limits and crashes are those of one machine."""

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
from soundsight.errors import SoundsightError, needing_extra
from soundsight.progress import count, note, spell_duration

_MOST_FILES, _BYTES_PER_CORE = 32, 20e6  # of a parcel; small files travel together, and share the model's batches
_PARCELS_PER_WORKER = 4  # at least, so that all finish at about the same time
_ATTEMPTS = 3
_POLL_SECONDS = 0.5
_SECONDS_WITHOUT_WORKERS = 600
_SECONDS_TO_LEAVE = 5
_TRIAL_WORKERS = 2


_MOST_CORES_PER_GPU = 8
_SECONDS_TO_ANSWER = 10


class Task(NamedTuple):
    """An entry to decode, or a video with its recording in a store."""

    thing: Entry | Video
    recording: Path | None = None

    @property
    def files(self) -> list[Path]:
        """Those that a worker must be able to see."""
        source = self.thing.source
        return list(filter(None, (source.path, source.audio) if isinstance(self.thing, Entry) else (self.recording,)))


def entries_of(tasks: list[Task]) -> list[Entry]:
    return [task.thing for task in tasks if isinstance(task.thing, Entry)]


# Gives a row for each task, with whatever the driver needs to record it. A worker keeps its job between calls.
Job = Callable[[WorkerPool, list[Task]], list[tuple[Video, Any]]]


class Worker:
    def start(self, job: Job, cores: int, token: Path) -> None:
        """`token` is a file that the driver has just made in the output folder."""
        try:
            token.stat()
            tempfile.TemporaryFile(dir=token.parent, prefix=".partial-").close()
        except OSError:
            raise _not_shared("write to", token.parent) from None
        self._job, self._pool = job, decoding_pool(cores, cores)  # its processes end with this one

    def work(self, tasks: list[Task], seen_by_driver: list[Path]) -> list[tuple[Video, Any]]:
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


@dataclass(frozen=True)
class Cluster:
    workers: int
    cores: int = 1  # of each
    gpus: int = 0
    crews: ExitStack = field(default_factory=ExitStack, compare=False)  # closing it ends every worker

    def estimate(self, entries: list[Entry], sampling: Sampling) -> Estimate:
        """The cost of decoding, if the cluster's cores are like this machine's."""
        with decoding_pool(_TRIAL_WORKERS, len(entries)) as pool:
            cost = estimate(pool, entries, sampling)
        return replace(cost, seconds=cost.seconds * pool.workers / self.cores_for(len(entries)))

    def cores_for(self, files: int) -> int:
        return max(min(self.workers * self.cores, files), 1)

    def map(
        self, job: Job, tasks: list[Task], out: Path, advance: Callable[[float], None]
    ) -> Iterator[tuple[Video, Any]]:
        """Yield a row for each task as it finishes. A worker holds one parcel at a time, and must share `out`.

        `advance` hears of the bytes of footage just done.
        """
        waiting = deque(self._parcels(tasks))
        with self.crews:
            crew = self.crews.enter_context(closing(_Crew(self, job, out)))
            workers = min(self.workers, len(waiting))
            note(f"Asking Ray for {count(workers, 'worker')}{', each with a GPU' if self.gpus else ''}.")
            for _ in range(workers):
                crew.hire()
            while waiting or crew.is_busy:
                rows = crew.step(waiting)
                yield from rows
                advance(sum(video.size for video, _ in rows))

    def _parcels(self, tasks: list[Task]) -> Iterator["_Parcel"]:
        most = min(_MOST_FILES * self.cores, math.ceil(len(tasks) / self.workers / _PARCELS_PER_WORKER))
        parcel, size = list[Task](), 0
        for task in tasks:
            parcel.append(task)
            size += task.thing.size
            if len(parcel) >= self.cores and (len(parcel) >= most or size >= _BYTES_PER_CORE * self.cores):
                yield _Parcel(parcel)
                parcel, size = [], 0
        if parcel:
            yield _Parcel(parcel)


class _Parcel(NamedTuple):
    tasks: list[Task]
    losses: int = 0  # workers that were lost while they held it


class _Call(NamedTuple):
    worker: Any
    parcel: _Parcel | None = None  # None while the worker starts. One that Ray has no room for never gets any.
    failed_starts: int = 0


class _Crew:
    def __init__(self, cluster: Cluster, job: Job, out: Path) -> None:
        import ray

        self._ray, self._cores, self._job = ray, cluster.cores, ray.put(job)
        self._actor: Any = ray.remote(num_cpus=cluster.cores, num_gpus=cluster.gpus)(Worker)
        self._calls: dict[Any, _Call] = {}
        self._leaving: list[Any] = []
        self._last_busy = time.monotonic()
        self._token = out.absolute() / f".partial-{secrets.token_hex(8)}"
        self._token.touch()

    @property
    def is_busy(self) -> bool:
        return any(call.parcel for call in self._calls.values())

    def hire(self, failed_starts: int = 0) -> None:
        worker = self._actor.remote()
        self._calls[worker.start.remote(self._job, self._cores, self._token)] = _Call(worker, None, failed_starts)

    def step(self, waiting: deque[_Parcel]) -> list[tuple[Video, Any]]:
        """Wait a moment for a worker, give it its next parcel, and return the rows of its last."""
        ray, was_busy = self._ray, self.is_busy
        done, _ = ray.wait(list(self._calls), timeout=_POLL_SECONDS)
        if done or was_busy:
            self._last_busy = time.monotonic()
        elif time.monotonic() - self._last_busy > _SECONDS_WITHOUT_WORKERS:
            raise SoundsightError(
                f"The Ray cluster has had no room for a worker for {spell_duration(_SECONDS_WITHOUT_WORKERS)}. "
                "Free or add machines, then repeat the command; finished work is kept."
            )
        if not done:
            return []
        call = self._calls.pop(done[0])
        try:
            rows = ray.get(done[0]) or []
        except ray.exceptions.RayError as error:
            ray.kill(call.worker)
            if call.parcel and isinstance(error, ray.exceptions.RayTaskError):
                raise error.cause from None
            return self._replace(call, error, waiting)
        if waiting:
            parcel = waiting.popleft()
            seen = list(filter(os.path.exists, (file for task in parcel.tasks for file in task.files)))
            self._calls[call.worker.work.remote(parcel.tasks, seen)] = _Call(call.worker, parcel)
        else:  # killing it would leave its pool's semaphores behind
            self._leaving.append(call.worker.__ray_terminate__.remote())
        return rows

    def close(self) -> None:
        for call in self._calls.values():
            self._ray.kill(call.worker)
        self._token.unlink(missing_ok=True)
        if self._leaving:
            self._ray.wait(self._leaving, num_returns=len(self._leaving), timeout=_SECONDS_TO_LEAVE)

    def _replace(self, call: _Call, error: Exception, waiting: deque[_Parcel]) -> list[tuple[Video, Any]]:
        """Hire another worker. The files of the lost one go again singly, in case one of them was the cause."""
        cause = getattr(error, "cause", None)
        if isinstance(cause, SoundsightError):
            raise cause from None
        if call.parcel is None:
            if call.failed_starts + 1 >= _ATTEMPTS:
                raise SoundsightError(
                    f"A Ray worker cannot start ({str(cause or error).strip().splitlines()[-1]}). "
                    "Install the same soundsight, Ray and Python on every machine."
                )
            self.hire(call.failed_starts + 1)
            return []
        self.hire()
        tasks, losses = call.parcel.tasks, call.parcel.losses + 1
        if losses < _ATTEMPTS:
            note(f"Lost a Ray worker. Trying its {count(len(tasks), 'file')} again.")
            waiting.extendleft(_Parcel([task], losses) for task in tasks)
            return []
        reason = f"{losses} Ray workers were lost on it, perhaps for lack of memory"
        return [(Video.unread(task.thing, "skipped", reason, retry=True), None) for task in tasks]


@contextmanager
def connect(address: str | None, workers: int | None, device: str = "cpu") -> Iterator[Cluster | None]:
    """None without an address. A connection that the caller has made is used, and left open."""
    if address is None:
        yield None
        return
    check_workers(workers)
    if device not in ("auto", "cpu", "cuda"):
        raise SoundsightError(f"--device is {device}, and Ray hands out the devices. Give auto, cpu or cuda.")
    with needing_extra("ray", "--ray"):
        import ray
    with ExitStack() as undo:
        undo.enter_context(redirect_stdout(sys.stderr))  # where Ray tells of lost workers
        if not ray.is_initialized():
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
            try:
                _knock(address)
                ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError) as error:
                raise SoundsightError(
                    f"Cannot join the Ray cluster {address} ({str(error).splitlines()[0]}). "
                    "Start one with `ray start`, and on one of its machines give --ray auto or its HOST:PORT."
                ) from None
            undo.callback(ray.shutdown)
        cluster = _shape([node["Resources"] for node in ray.nodes() if node["Alive"]], workers, device)
        with cluster.crews:  # after Ctrl-C too
            yield cluster


def _knock(address: str) -> None:
    """Ray itself goes on trying a wrong address for minutes, and takes `local` as an order to start a cluster."""
    if address != "auto":
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("that is not an address")
        socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER).close()


def _shape(nodes: list[dict[str, float]], workers: int | None, device: str) -> Cluster:
    """A worker for each GPU, with a share of its machine's cores to decode on; or else one for each core."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and node.get("CPU", 0) >= 1]
    if device == "cuda" or (device == "auto" and with_gpus):
        if not with_gpus:
            raise SoundsightError("The Ray cluster has no GPU. Add a machine with one, or give --device cpu.")
        cores = min(_MOST_CORES_PER_GPU, *(max(int(node["CPU"] / node["GPU"]), 1) for node in with_gpus))
        return Cluster(workers or sum(int(node["GPU"]) for node in with_gpus), cores, gpus=1)
    if not (workers := workers or sum(int(node.get("CPU", 0)) for node in nodes)):
        raise SoundsightError("The Ray cluster has no cores. Add machines, or give --workers to wait for that many.")
    return Cluster(workers)
