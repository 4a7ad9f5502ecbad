"""The hits of a query: those that scoring every row would give."""

import numpy as np

from soundsight.search.hits import Hit, Scored, rank
from soundsight.search.rows import Numbers, Rows
from soundsight.search.scan import Query, Scan

_FIRST_REACH = 16  # rows on each side of a good one


def find_hits(rows: Rows, query: Query, k: int, span: float) -> list[Hit]:
    """Ranks the best rows with their neighbours, and takes in more of either until the list is settled."""
    if not rows.count:
        return []
    scan, typical = Scan(rows, query), sum(float(rows.means[field] @ wanted) for field, wanted in query.items())
    blocks, reach = k + k // 2, _FIRST_REACH
    best, floor = scan.best(blocks)
    loaded = rows.around(best, reach)
    while True:
        hits, ends = _rank(rows, loaded, scan.scores(loaded), k, span, typical, floor)
        if not _holds(loaded, rows.around(ends, 1)):  # a hit may go on beyond what is loaded
            reach *= 8
            more = rows.around(ends, reach)
        elif len(hits) < k and floor > -np.inf:
            blocks *= 4
            best, floor = scan.best(blocks)
            more = rows.around(best, _FIRST_REACH)
        else:
            return hits
        loaded = rows.around(np.concatenate([loaded, more]), 0)


def _rank(
    rows: Rows, loaded: Numbers, scores: np.ndarray, k: int, span: float, typical: float, floor: float
) -> tuple[list[Hit], Numbers]:
    """The hits among `loaded`, and the rows at their ends."""
    files, times, listing = rows.files(loaded), rows.read("times", loaded).numpy(), rows.listing
    order = np.lexsort((files, times, listing.videos[files]))
    loaded, files, times, scores = loaded[order], files[order], times[order], scores[order].clip(-1, 1)
    starts, ends = times - span / 2, times + span / 2
    if len(cut := np.flatnonzero(listing.is_cut[files])):  # whether cuts touch depends on where they end
        distinct, which = np.unique(files[cut], return_inverse=True)
        limits = np.array([(listing[file].start, listing[file].end) for file in distinct.tolist()])[which].T
        starts[cut], ends[cut] = starts[cut].clip(*limits), ends[cut].clip(*limits)
    stretches = rank(Scored(listing.videos[files], starts, ends, scores), k, typical, min(floor, 1) - 1e-6)
    hits = []
    for peak, _, _, start, end in stretches:
        video = listing[int(files[peak])]
        if not listing.is_cut[files[peak]]:
            start, end = max(start, float(video.start)), min(end, float(video.end))
        hits.append(Hit(video.path, start, end, float(scores[peak]), float(times[peak]), video.name))
    return hits, loaded[[row for stretch in stretches for row in (stretch.first, stretch.last)]]


def _holds(rising: Numbers, wanted: Numbers) -> bool:
    return bool((rising.take(rising.searchsorted(wanted), mode="clip") == wanted).all())
