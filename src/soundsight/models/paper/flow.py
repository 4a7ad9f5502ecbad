"""Optical flow between the frames of a stack."""

from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from soundsight.extras import needing_extra

FlowMethod = Literal["tv-l1", "dis"]  # DIS is far quicker


def optical_flow(stacks: Tensor, method: FlowMethod) -> Tensor:
    """(batch, frames, 3, height, width) to (batch, 2 * (frames - 1), height, width): each step's x and y."""
    with needing_extra("flow", "AVE+OF"):
        import cv2
        from cv2 import optflow

    def flows(frames: NDArray[np.uint8]) -> NDArray[np.float32]:
        finder = optflow.DualTVL1OpticalFlow.create() if method == "tv-l1" else cv2.DISOpticalFlow.create()
        fields = [finder.calc(*frames[step : step + 2], None) for step in range(len(frames) - 1)]  # type: ignore[call-overload]
        return np.concatenate(fields, axis=2)

    luma = stacks.new_tensor([0.299, 0.587, 0.114], dtype=torch.float32)[:, None, None]
    grey = (stacks * luma).sum(2).round().to(torch.uint8).cpu().numpy()
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return torch.from_numpy(np.stack(list(threads.map(flows, grey)))).permute(0, 3, 1, 2).to(stacks.device)
