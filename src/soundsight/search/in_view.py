"""Judges whether the source of an event is on screen, from the stored rows of its frames."""

import numpy as np
import torch
import torch.nn.functional as F

from soundsight.models.model import Model
from soundsight.search.batches import SoundBatch
from soundsight.search.runs import Numbers, Runs, TagTree

# Of the cosine between a frame and a tag's name. Between the two, the answer is "unsure".
_SEEN_FROM, _UNSEEN_UP_TO = 0.12, 0.015
_SEEN_BY_EMBEDDINGS = 0.4  # of the cosine between the embeddings of a frame and its sound


class InViewJudge:
    """Says true, false or None for each run of a batch. It looks at a run's first, best and last frames."""

    def __init__(self, model: Model, tree: TagTree) -> None:
        self._model, self._tree = model, tree
        if tree.tags:
            self._names = F.normalize(model.text_encoder.tags.float())
            # "Bark" shows as a dog, so a tag's ancestors stand for it too, unless they say as little as "Animal".
            is_broad = np.array([tag.is_broad for tag in tree.tags] + [True])
            own = np.arange(len(tree.tags))[:, None]
            self._sources = np.hstack([own, np.where(is_broad[tree.ancestors], own, tree.ancestors)])

    def of_tags(self, batch: SoundBatch, runs: Runs, tags: Numbers) -> list[bool | None]:
        """Judge each run by whether its frames show what its one of `tags` names."""
        rows = _rows_to_look_at(runs)
        cosines, shown = np.full(len(rows), np.nan), np.flatnonzero(batch.has_picture(rows[:, 0]))
        if len(shown):
            frames = batch.pictures(rows[shown].ravel()).unflatten(0, (-1, rows.shape[1]))
            for tag in np.unique(tags[shown]):
                own = np.flatnonzero(tags[shown] == tag)
                cosines[shown[own]] = (frames[own].float() @ self._names[self._sources[tag]].T).amax((1, 2)).numpy()
        return [True if own >= _SEEN_FROM else False if own <= _UNSEEN_UP_TO else None for own in cosines.tolist()]

    def of_sounds(self, batch: SoundBatch, runs: Runs) -> list[bool | None]:
        """Judge runs that have no tag by how well their sounds go with their frames. That can never show absence."""
        rows, model = runs.rows[runs.peaks], self._model
        is_seen, shown = np.zeros(len(rows), bool), np.flatnonzero(batch.has_picture(rows))
        if len(shown) and model.is_reliable and model.architecture.shares_space:
            pair = batch.embeddings(rows[shown]).float(), batch.pictures(rows[shown], "embeddings").float()
            is_seen[shown] = (torch.linalg.vecdot(*pair) >= _SEEN_BY_EMBEDDINGS).numpy()
        return [own or None for own in is_seen.tolist()]


def _rows_to_look_at(runs: Runs) -> Numbers:
    return runs.rows[np.stack([runs.firsts, runs.peaks, runs.lasts], 1)]
