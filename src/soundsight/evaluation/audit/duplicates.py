"""The audit's check for held-out videos of which training saw a re-encoded, resized or trimmed copy.

A copy must match in both picture and sound. A match in only one is harmless, as with a fixed camera or reused music.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.signal import oaconvolve

from soundsight.data.moments import Moment
from soundsight.evaluation.audit.findings import Finding, Measure, finding_from
from soundsight.evaluation.audit.sample import AuditSample
from soundsight.media.types import Samples
from soundsight.models.inputs import Inputs
from soundsight.progress import count

_SIZE = 10  # pixels across a thumbnail; few, since a trimmed copy's frames are taken at other times
_SAME_PICTURE, _SAME_SOUND = 0.85, 0.7  # the correlations above which two count as the same
_CANDIDATES = 2  # how many of the most similar pictures have their sounds compared
_EXAMPLES_SHOWN = 5
_SECOND = Inputs()


def near_duplicates(held_out: AuditSample, trained: AuditSample) -> Finding:
    """Search the `trained` sample for each moment of the `held_out` one. A single copy flags the check."""
    if not (held_out.moments and trained.moments):
        return Finding("not applicable", "There is too little footage to hold any out.")
    names = [video.name for video in held_out.source.videos]
    copies: dict[str, str] = {}
    for moment, cosines in zip(held_out.moments, _thumbnails(held_out) @ _thumbnails(trained).T, strict=True):
        for number in np.argsort(-cosines)[:_CANDIDATES]:
            other, name = trained.moments[number], names[moment.video]
            if name not in copies and cosines[number] > _SAME_PICTURE and _recurs(held_out, moment, trained, other):
                copies[name] = names[other.video]
    share = len(copies) / len({moment.video for moment in held_out.moments})
    examples = "; ".join(f"{copy} is in {original}" for copy, original in list(copies.items())[:_EXAMPLES_SHOWN])
    searched = min(len(trained.moments) / len(trained.source), 1)
    return finding_from(
        [Measure("share of held-out videos with a copy in training", round(share, 4), margin=0, honest=0, limit=0)],
        passed=f"No held-out moment recurs in training, of which {searched:.0%} was searched.",
        flagged=f"Training saw {count(len(copies), 'held-out video')}, so its scores are too high: {examples}.",
        remedy="Remove the copies, or give them one `group` in a manifest, and train again with --retrain.",
    )


def _thumbnails(sample: AuditSample) -> NDArray[np.float32]:
    """Return each moment's picture as a small, flat vector, scaled so that dot products are correlations."""
    frames = (Image.fromarray(_SECOND.task.frame_at(*place)) for place in sample.places)
    patches = np.array([frame.resize((_SIZE, _SIZE), Image.Resampling.BOX) for frame in frames], np.float32)
    rows = (patches - patches.mean((1, 2), keepdims=True)).reshape(len(patches), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1)


def _recurs(held_out: AuditSample, moment: Moment, trained: AuditSample, other: Moment) -> bool:
    """Return whether the sound of `moment` occurs anywhere in the segment that holds `other`."""
    window = _SECOND.window_at(held_out.source.recording(moment.video), moment.time)
    stretch = trained.source.segments[other.segment]
    sound = trained.source.recording(other.video).sound(stretch.start, stretch.end, _SECOND.sample_rate)
    return len(sound) >= len(window) and _best_correlation(window, sound) > _SAME_SOUND


def _best_correlation(window: Samples, sound: Samples) -> float:
    """Return the highest normalised cross-correlation of `window` with any part of `sound`."""
    # Differencing removes rumble and mains hum, which would make any two recordings of one room alike.
    short, long = np.diff(window.astype(float)), np.diff(sound.astype(float))
    totals = np.append(0, np.square(long).cumsum())
    energies = (totals[len(short) :] - totals[: -len(short)]) * (short @ short)
    return float((oaconvolve(long, short[::-1], "valid") / np.sqrt(energies.clip(min=1e-20))).max())
