"""What runs on the cluster. Each worker decodes in a local pool, so limits and crashes are those of one machine."""

import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from soundsight.data.decoding import decoding_pool
from soundsight.data.entry import Entry
from soundsight.data.pool import WorkerPool
from soundsight.data.video import Video
from soundsight.errors import SoundsightError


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
