"""Finding the videos whose sound does not belong to their picture."""

import tempfile
from pathlib import Path

from soundsight.analysis.match_scores import Match, score_video
from soundsight.data.recording import Recording
from soundsight.data.store import Store
from soundsight.data.video import Video, note_problem
from soundsight.data.visits import Advance, Visitor, open_footage_or_store
from soundsight.folders import PathLike
from soundsight.models.model import Model, load
from soundsight.models.timeline import time_of_a_second
from soundsight.progress import count, note


def match(
    footage: PathLike | Store, model: PathLike | Model, *, workers: int | None = None, device: str = "auto"
) -> list[Match]:
    """A match for every file of the footage or store: the lowest score first, and those without one last."""
    source, model = open_footage_or_store(footage), load(model, device)
    sampling = model.inputs.sampling()
    if isinstance(source, Store):
        source.require_usable(sampling, model.inputs.picture_size, model.folder, "Match")
    model.warn_unless_fit("its scores are not to be trusted")
    matches: list[Match] = []

    def visit(video: Video, recording: Recording | None, advance: Advance) -> None:
        note_problem(video)
        if recording and video.trainable:
            matches.append(score_video(model, video, recording, advance))
        else:
            matches.append(Match(video))
            advance(1)

    visitor = Visitor("Matching", visit, time_of_a_second(model))
    if isinstance(source, Store):
        visitor.through_store(source, source.videos)
    else:
        with tempfile.TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as scratch:
            visitor.through_footage(source.entries, sampling, Path(scratch), workers)
    if memorised := sum(found.basis == "optimistic" for found in matches):
        note(
            f"Scores are optimistic for {count(memorised, 'video')} that the model trained on: "
            "it has no heads that were fitted without them."
        )
    return sorted(matches, key=lambda found: (found.score is None, found.score, found.video.name))
