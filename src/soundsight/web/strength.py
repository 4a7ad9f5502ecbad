"""Decides which hits of a search are weak. A search always ranks something first, even if nothing fits."""

from typing import Literal

import torch
import torch.nn.functional as F

from soundsight.media.types import Modality
from soundsight.search.index import Index

QueryKind = Literal["words", "object", "frames", "sounds"]

# On web clips, most of the hits that share a label with their query pass these bars.
WORDS_WITH_FRAMES, _WORDS_WITH_TAGS = 0.12, 0.15  # cosines
_LEAD, _LEAD_OF_TAGS = 0.25, 0.65  # shares of the way from the score of two random moments to a perfect score
_SAMPLE_ROWS = 2048


def weak_below(index: Index, query: QueryKind, find: Modality) -> float:
    """Return the score below which a hit in the modality `find` is weak, for a query of this kind."""
    model = index.model
    if query == "words" and (find == "frames" or model.architecture.has_general_part):
        return WORDS_WITH_FRAMES if find == "frames" else _WORDS_WITH_TAGS
    by: Modality = "sounds" if query == "sounds" else "frames"
    find = model.inputs.task.modality_to_search(by, find)
    asked, found = (index.sample(modality, _SAMPLE_ROWS)[1] for modality in (by, find))
    typical = _mean_cosine(asked.embeddings, found.embeddings)
    if query == find and found.features is not None:
        share = model.card.embedding_share
        typical = share * typical + (1 - share) * _mean_cosine(found.features, found.features)
    compares_tags = query == find == "sounds" and model.architecture.has_general_part
    return typical + (_LEAD_OF_TAGS if compares_tags else _LEAD) * (1 - typical)


def _mean_cosine(first: torch.Tensor, second: torch.Tensor) -> float:
    """Return the mean over all pairs of rows, or 0 if there are none."""
    return float((F.normalize(first.float()).nanmean(0) @ F.normalize(second.float()).nanmean(0)).nan_to_num())
