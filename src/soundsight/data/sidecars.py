"""Finding the sidecars of many files without asking the disk about each."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from soundsight.media import find_sidecar


class Sidecars:
    def __init__(self) -> None:
        self._by_folder: dict[Path, dict[str, set[Path]]] = {}

    def of(self, path: Path) -> Path | None:
        """The file that gives `path` its sound if it has none, going by names alone."""
        if path.parent not in self._by_folder:
            by_stem = self._by_folder[path.parent] = defaultdict(set)
            with suppress(OSError):  # whoever opens the video reports the folder's problem
                for sibling in path.parent.iterdir():
                    by_stem[sibling.stem].add(sibling)
        namesakes = self._by_folder[path.parent][path.stem]
        return find_sidecar(path, namesakes) if len(namesakes) > 1 else None
