"""How alike a video's picture and sound are by the stored vectors alone: rough, but free for the whole of it."""

import numpy as np
from numpy.typing import NDArray

from soundsight.data.video import Video
from soundsight.models.inputs import nearest
from soundsight.models.network import Code
from soundsight.search.index import Index

Values = NDArray[np.float64]


def agreement(index: Index, video: Video, sound: Code | None = None) -> tuple[Values, Values]:
    """Times, and the cosine there between the picture and its own sound, or `sound`. Both are empty if unknown."""
    frames, sounds = index.vectors(video.name, "frames"), index.vectors(video.name, "sounds")
    if frames is not None and index.model.architecture.shares_space:
        times, seen = frames.times.numpy(), frames.embeddings.float().numpy()
        if sound is not None:
            return times, seen @ sound.embedding[0].cpu().numpy()
        if sounds is not None:
            heard_at = sounds.times.numpy()
            return heard_at, (seen[nearest(times, heard_at)] * sounds.embeddings.float().numpy()).sum(1)
    return np.empty(0), np.empty(0)


def binned(video: Video, times: Values, cosines: Values, most: int) -> list[float | None]:
    """The means over equal steps through the video: about a second each, or `most` of them."""
    edges = np.linspace(video.start, video.end, min(max(int(video.duration), 1), most) + 1)
    totals, counts = np.histogram(times, edges, weights=cosines)[0], np.histogram(times, edges)[0]
    return [round(float(total / count), 3) if count else None for total, count in zip(totals, counts, strict=True)]
