"""From a batch to its loss."""

from torch import Tensor, nn

from soundsight.models.devices import fast_precision
from soundsight.models.network import Code, Network
from soundsight.training.batch import Batch
from soundsight.training.objectives import Objective
from soundsight.training.ranks import Ranks


class Loss(nn.Module):
    """Each process scores its own pictures against every process's sounds, and all compute the whole batch's loss.

    Only sounds, embeddings and scores travel. The cells, which are far larger, stay where they are.
    """

    def __init__(self, network: Network, objective: Objective, ranks: Ranks) -> None:
        super().__init__()
        self.network, self._objective, self._ranks = network, objective, ranks

    def forward(self, batch: Batch, progress: float) -> Tensor:
        network, gather = self.network, self._ranks.gather
        with fast_precision(batch.sounds.device):
            with self._ranks.sharing_statistics():
                pictures, sounds = network.picture.encode(batch.pictures), network.sound.encode(batch.sounds)
            sounds = sounds.map(gather)
            scores = gather(network.scorer(pictures, sounds).float())
            return self._objective(scores, Code(gather(pictures.embedding)), sounds, batch.differ, progress)
