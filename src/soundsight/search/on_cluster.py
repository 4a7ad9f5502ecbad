"""Decoding and embedding on a cluster. Only vectors come back, and the driver alone writes the index."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from soundsight.data.cluster import Cluster, Task, entries_of
from soundsight.data.decoding import decode_in_pool
from soundsight.data.estimate import Estimate, announce
from soundsight.data.pool import WorkerPool
from soundsight.data.recording import Recording
from soundsight.data.video import Video
from soundsight.data.visits import share_at_once
from soundsight.models.model import Model
from soundsight.progress import track
from soundsight.search.embedding import Embedder, Sides, cost_of_a_second, sampling_for
from soundsight.search.index import MODEL


def embed_on(
    cluster: Cluster, tasks: list[Task], model: Model, scratch: Path, deliver: Callable[[Video, Sides], None]
) -> None:
    """`scratch` is in the index's folder, and the workers load that folder's copy of the model."""
    folder = scratch.absolute().parent
    announce("Indexing", len(tasks), _cost(cluster, tasks, model), folder)
    job = _Job(folder / MODEL, "cuda" if cluster.gpus else "cpu", scratch.absolute())
    with track("Indexing", sum(task.thing.size for task in tasks)) as advance:
        for video, sides in cluster.map(job, tasks, folder, advance):
            deliver(video, sides or {})


def _cost(cluster: Cluster, tasks: list[Task], model: Model) -> Estimate:
    """A GPU is taken to keep up with its decoders."""
    entries, (seconds, size) = entries_of(tasks), cost_of_a_second(model)
    decoding = cluster.estimate(entries, sampling_for(model))
    duration = decoding.duration + sum(task.thing.duration for task in tasks if isinstance(task.thing, Video))
    embedding = 0 if cluster.gpus else duration * seconds * torch.get_num_threads() / cluster.cores_for(len(tasks))
    waiting = decoding.size * share_at_once(entries, cluster.cores_for(len(tasks)))
    return Estimate(duration, decoding.seconds + embedding, duration * size + waiting)


@dataclass
class _Job:
    model_folder: Path
    device: str
    scratch: Path

    @cached_property
    def model(self) -> Model:
        """Loaded once in each worker."""
        return Model(self.model_folder, self.device)

    def __call__(self, pool: WorkerPool, tasks: list[Task]) -> list[tuple[Video, Sides]]:
        rows: list[tuple[Video, Sides]] = []
        with Embedder(self.model, lambda video, sides: rows.append((video, sides))) as embedder:
            for thing, path in tasks:
                if isinstance(thing, Video):
                    embedder.add(thing, Recording(path) if path else None)
            for video, path in decode_in_pool(pool, entries_of(tasks), sampling_for(self.model), self.scratch):
                embedder.add(video, Recording(path) if path else None)
                if path:
                    path.unlink()
        return rows
