"""Finds dubbed videos, whose sound does not belong to their picture.

The index's embeddings give a rough measure of agreement for whole videos at no cost. A background thread ranks the
videos by it, then scores a shortlist of the worst as `match` does. Only the mismatches are listed.
"""

import math
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from threading import Event, Thread

import numpy as np
from numpy.typing import NDArray

from soundsight.analysis.match import Match, Matcher
from soundsight.data.recording import nearest
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.models.devices import taking_turns
from soundsight.models.encode import batched
from soundsight.models.network import EncoderOutput
from soundsight.progress import printable
from soundsight.search.index import Index
from soundsight.web.library import Library, describe_video

Values = NDArray[np.float64]

SHORTLIST = 200
_SECONDS_EACH = 30.0  # from the middle of a longer video
# A shortlist may hold few good pictures, so a glimpse of some other videos is added for its sounds to be compared with.
_GLIMPSES, _GLIMPSE_SECONDS = 50, 2.0
_VIDEOS_PER_UPDATE = 20  # a verdict depends on the other videos, so all are judged again after this many


def agreement(index: Index, video: Video, sound: EncoderOutput | None = None) -> tuple[Values, Values]:
    """Compare a video's stored picture embeddings with its own sound, or with the encoder output `sound`.

    Returns:
        The times in seconds and the cosine at each, both of shape (moments,). They are empty if the video lacks a
            picture or a sound, or if the model cannot compare the two.
    """
    frames, sounds = index.vectors(video.name, "frames"), index.vectors(video.name, "sounds")
    if frames is not None and index.model.architecture.shares_space:
        times, pictures = frames.times.numpy(), frames.embeddings.float().numpy()
        if sound is not None:
            return times, pictures @ sound.embedding[0].cpu().numpy()
        if sounds is not None:
            sound_times = sounds.times.numpy()
            return sound_times, (pictures[nearest(times, sound_times)] * sounds.embeddings.float().numpy()).sum(1)
    return np.empty(0), np.empty(0)


def mean_per_step(video: Video, times: Values, cosines: Values, max_steps: int) -> list[float | None]:
    """Average `cosines` in equal steps through the video: about a second each, but at most `max_steps`.

    A step that holds none of `times` gives None.
    """
    edges = np.linspace(video.start, video.end, min(max(int(video.duration), 1), max_steps) + 1)
    totals, counts = np.histogram(times, edges, weights=cosines)[0], np.histogram(times, edges)[0]
    return [round(float(total / count), 3) if count else None for total, count in zip(totals, counts, strict=True)]


class DubbedScan:
    """The background scan of one library for dubbed videos."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._candidates = [video for video in library.video_lists["indexed"] if video.trainable]
        self._shortlisted = min(len(self._candidates), SHORTLIST)
        self._screened = self._scored = 0
        self._matcher = Matcher(library.model)
        self._matches: list[Match] = []
        self._problems: list[str] = []
        self._stopping = Event()
        self._thread = Thread(target=self._scan, name="dubbed", daemon=True)

    def start(self) -> None:
        """Start the scan, unless it has been started. Raises `SoundsightError` if the model has not learned."""
        if not self._library.model.is_reliable:
            raise SoundsightError("The model has not learned which sounds go with which pictures, so it cannot tell.")
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        """Cancel the scan and wait for its thread to end."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def as_json(self) -> dict[str, object]:
        """Return the scan's progress and the mismatches found so far, with the lowest score first."""
        is_done, matches = not self._thread.is_alive(), self._matches
        mismatches = [found for found in matches if found.verdict == "mismatch"]
        return {
            "done": is_done,
            "candidates": len(self._candidates),
            "screened": self._screened,
            "shortlisted": self._shortlisted,
            "scored": self._scored,
            "unsure": sum(found.verdict == "unsure" for found in matches),
            "failed": len(self._problems),
            "problem": printable(self._problems[0]) if self._problems else None,
            "videos": [self._describe(found) for found in sorted(mismatches, key=lambda found: found.score or 0)],
        }

    def _describe(self, found: Match) -> dict[str, object]:
        metrics = {"score": found.score, "stillness": found.stillness, "basis": found.basis, "verdict": found.verdict}
        whole = self._library.index.video(found.video.name)
        return {"video": describe_video(whole), "time": (found.video.start + found.video.end) / 2, **metrics}

    @taking_turns()
    def _scan(self) -> None:
        try:
            ranked = sorted(self._candidates, key=self._screen)
            shortlist, others = ranked[:SHORTLIST], ranked[SHORTLIST:]
            glimpses = 0
            for video in others[:: math.ceil(len(others) / _GLIMPSES) or 1]:
                with suppress(SoundsightError, OSError):  # it was only to be compared with
                    glimpses += self._score(video, _GLIMPSE_SECONDS)
            for videos in batched(shortlist, _VIDEOS_PER_UPDATE):
                for video in videos:
                    try:
                        self._score(video, _SECONDS_EACH)
                        self._scored += 1
                    except (SoundsightError, OSError) as error:
                        self._problems.append(str(error))
                self._matches = self._matcher.matches()[glimpses:]
        except CancelledError:
            pass
        except Exception as error:  # otherwise a crash would look like a scan that found nothing
            self._problems.append(f"The search ended early ({error!r}).")

    def _screen(self, video: Video) -> float:
        """Return the video's mean agreement, or infinity if it is unknown, so that the video is ranked last."""
        self._raise_if_stopping()
        self._screened += 1
        _, cosines = agreement(self._library.index, video)
        return float(cosines.mean()) if len(cosines) else math.inf

    def _score(self, video: Video, seconds: float) -> bool:
        """Give the matcher this many seconds from the video's middle, and return whether they held any picture."""
        self._raise_if_stopping()
        model, start = self._library.model, video.start + max(video.duration - seconds, 0) // 2
        part = replace(video, start=start, end=min(start + seconds, video.end))
        with self._library.recording(video, part.start, part.end, model.inputs.task.sampling()) as recording:
            if len(recording.frame_times):
                self._matcher.add(part, recording, lambda _: self._raise_if_stopping())
            return bool(len(recording.frame_times))

    def _raise_if_stopping(self) -> None:
        if self._stopping.is_set():
            raise CancelledError
