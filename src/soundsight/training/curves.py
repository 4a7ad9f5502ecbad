"""Writes the learning curves into a model's folder while it trains: as CSV, and for TensorBoard if it is installed."""

import csv
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from soundsight import folders
from soundsight.models.card import Point

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

CURVES = "curves.csv"
_SUFFIX = ".soundsight"  # tells our event files from any that the user keeps in the folder
_TAGS = {"loss": "train/loss", "auc": "held_out/auc", "separation": "held_out/separation"}


class Curves(AbstractContextManager["Curves"]):
    """The curves of one run in `folder`. They replace those of any earlier run at the first `update`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._written = folder, 0
        self._board: SummaryWriter | None = None

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()

    def update(self, history: Sequence[Point]) -> None:
        """Bring the files up to date with `history`, which holds the points of the last call and any new ones."""
        # A spreadsheet that holds the file open must not stop training. The next update writes all of it again.
        with suppress(OSError), (self._folder / CURVES).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(Point.model_fields))
            writer.writeheader()
            writer.writerows(point.model_dump() for point in history)
        if not self._written:
            self._open_board()
        if self._board:
            for point in history[self._written :]:
                for field, tag in _TAGS.items():
                    if (value := getattr(point, field)) is not None:
                        self._board.add_scalar(tag, value, point.step)
            self._board.flush()
        self._written = len(history)

    def _open_board(self) -> None:
        for earlier in self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            folders.discard(earlier)
        with suppress(ImportError):
            from torch.utils.tensorboard import SummaryWriter

            # `purge_step` makes a TensorBoard that is already running forget the earlier run.
            self._board = SummaryWriter(self._folder.absolute(), purge_step=0, filename_suffix=_SUFFIX)
