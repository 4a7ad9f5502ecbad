"""The audit's check for held-out videos of which training saw a re-encoded, resized or trimmed copy.

A copy must match in both picture and sound. A match in only one is harmless, as with a fixed camera or reused music.
The split joins such videos into one take, so what is left to find is a short stretch that many videos have.
"""

from collections.abc import Iterator

import numpy as np

from soundsight.data.fingerprint import Hashes, HashTable, fingerprint, peak_times
from soundsight.evaluation.audit.findings import Finding, Measure, finding_from
from soundsight.evaluation.audit.sample import AuditSample
from soundsight.progress import count

_EXAMPLES_SHOWN = 5


def near_duplicates(held_out: AuditSample, trained: AuditSample) -> Finding:
    """Search the segments of the `trained` sample for those of the `held_out` one. One copy flags the check."""
    if not (held_out.moments and trained.moments):
        return Finding("not applicable", "There is too little footage to hold any out.")
    names = [video.name for video in held_out.source.videos]
    videos, rows = zip(*_fingerprints(trained), strict=True)
    table, owners = HashTable(np.concatenate(rows)), np.repeat(videos, list(map(len, rows)))
    copies: dict[str, str] = {}
    for video, own in _fingerprints(held_out):
        if len(found := table.matches(own)[:, 1]):
            copies.setdefault(names[video], names[owners[found[0]]])
    share = len(copies) / len({moment.video for moment in held_out.moments})
    examples = "; ".join(f"{copy} is in {original}" for copy, original in list(copies.items())[:_EXAMPLES_SHOWN])
    searched = len(rows) / len(trained.source.segments)
    return finding_from(
        [Measure("share of held-out videos with a copy in training", round(share, 4), margin=0, honest=0, limit=0)],
        passed=f"No held-out moment recurs in training, of which {searched:.0%} was searched.",
        flagged=f"Training saw {count(len(copies), 'held-out video')}, so its scores are too high: {examples}.",
        remedy="Remove the copies, or give them one `group` in a manifest, and train again with --retrain.",
    )


def _fingerprints(sample: AuditSample) -> Iterator[tuple[int, Hashes]]:
    """Yield the video and the fingerprint of each segment that holds a moment of `sample`."""
    for number in sorted({moment.segment for moment in sample.moments}):
        segment = sample.source.segments[number]
        recording = sample.source.recording(segment.video)
        yield segment.video, fingerprint(recording, peak_times(recording, segment.start, segment.end))
