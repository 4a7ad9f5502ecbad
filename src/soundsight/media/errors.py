"""Why a file cannot be read."""

from pathlib import Path

from soundsight.errors import SoundsightError


class MediaError(SoundsightError):
    """A file that cannot be read. `reason` is short enough for a table of skipped files."""

    def __init__(self, path: Path, reason: str, remedy: str = "Check that it opens in a player, or copy it again."):
        super().__init__(path, reason, remedy)  # all three, so that it survives pickling out of a worker
        self.path, self.reason, self.remedy = path, reason, remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}. {self.remedy}"


class LimitError(MediaError):
    """A file that is media beyond doubt, but too large in some way."""
