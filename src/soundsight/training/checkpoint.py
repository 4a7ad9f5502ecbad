"""The state of unfinished training, in one safetensors file."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save
from torch import Tensor

from soundsight import folders
from soundsight.models.card import Point
from soundsight.models.network import Network
from soundsight.training.job import reading

_CHECKSUM = "checksum"


class Position(BaseModel):
    """How far training has come."""

    step: int = 0
    seconds: float = 0.0  # of the whole stage, over every attempt
    first_step_at: float | None = None  # None until extraction has ended
    stepping: float = 0.0  # seconds spent in steps, and
    waiting: float = 0.0  # of those, waiting for data
    best_step: int = 0
    history: list[Point] = []


@dataclass
class Checkpoint:
    path: Path | None  # None for work too brief to be worth saving
    network: Network
    optimiser: torch.optim.Optimizer
    position: Position = field(default_factory=Position)
    best: dict[str, Tensor] = field(default_factory=dict)

    def save(self) -> None:
        if self.path is None:
            return
        parts = {"network": self.network.learned_state(), "best": self.best}
        parts |= {str(number): state for number, state in self.optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{key}": value.cpu().contiguous() for part in parts for key, value in parts[part].items()}
        tensors["position/json"] = torch.frombuffer(
            bytearray(self.position.model_dump_json(), "utf-8"), dtype=torch.uint8
        )
        with folders.atomic(self.path) as partial:
            partial.write_bytes(save(tensors | {_CHECKSUM: torch.tensor(_checksum(tensors))}))

    def restore(self) -> None:
        """Go back to what was last saved, if anything was."""
        if self.path and self.path.exists():
            with reading(self.path):
                self._take(load_file(self.path))

    def _take(self, tensors: dict[str, Tensor]) -> None:
        if int(tensors.pop(_CHECKSUM)) != _checksum(tensors):
            raise ValueError("it is not what was saved")
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, value in tensors.items():
            part, _, key = name.partition("/")
            parts[part][key] = value.clone()
        self.position = Position.model_validate_json(parts.pop("position")["json"].numpy().tobytes())
        self.best = parts.pop("best", {})
        self.network.load_state_dict(parts.pop("network"), strict=False)  # the frozen trunks are not in it
        states = {int(number): state for number, state in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": states})


def _checksum(tensors: dict[str, Tensor]) -> int:
    return sum(zlib.crc32(value.numpy().tobytes(), zlib.crc32(name.encode())) for name, value in tensors.items())
