"""How long training may go on, by steps or by the clock."""

import math
import time
from dataclasses import dataclass, field


@dataclass
class Budget:
    seconds: float = math.inf  # for the whole stage, extraction and saving included
    steps: int | None = None  # exactly this many, whatever the recipe would take
    to_finish: float = 2.0  # seconds kept for calibrating and saving
    started: float = field(default_factory=lambda: time.monotonic())

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    def share_of_time(self, since: float, reserve: float) -> float:
        """How much of the time from `since` until `reserve` seconds before the end has gone."""
        available = self.seconds - self.to_finish - reserve - since
        return (self.spent - since) / available if available > 0 else 1.0
