"""What an archive holds: a sample of its sounds or pictures, in groups of like with like."""

import numpy as np
import torch
import torch.nn.functional as F

from soundsight.analysis.discover import cluster
from soundsight.app.web.library import describe
from soundsight.search.index import Index
from soundsight.search.vectors import Modality

_SAMPLE = 5000
_EXAMPLES = 6


def find_clusters(index: Index, side: Modality) -> dict[str, object]:
    names, (times, embeddings, features) = index.sample(side, _SAMPLE)
    # The same blend as in a search within one side, so that a cluster holds what its examples would find.
    share = index.model.card.embedding_share
    blend = [(embeddings, 1.0)] if features is None else [(embeddings, share), (features, 1 - share)]
    rows = torch.cat([F.normalize(part.float()) * weight**0.5 for part, weight in blend if weight], 1).numpy()
    clusters = []
    for members in cluster(rows):
        _, first_of_each_video = np.unique([names[row] for row in members], return_index=True)
        # The most typical moment of each video comes before any video's second.
        order = dict.fromkeys([*members[np.sort(first_of_each_video)][:_EXAMPLES], *members[:_EXAMPLES]])
        examples = [{"time": float(times[row]), "video": describe(index.video(names[row]))} for row in order]
        facts = {"share": len(members) / len(names), "videos": len(first_of_each_video)}
        clusters.append({**facts, "examples": examples[:_EXAMPLES]})
    return {"sampled": len(names), "clusters": clusters}
