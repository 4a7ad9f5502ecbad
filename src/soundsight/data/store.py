"""The store: decoded footage on disk, made of a header, a catalogue and one recording file for each video."""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.footage import refuse_inside_origin
from soundsight.data.recording import Recording, Sampling
from soundsight.data.video import Video, summarise
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.progress import count, format_duration

FORMAT_VERSION = 2  # rows have `stamps` and `content`
RECORDINGS = "recordings"
_OPEN_RECORDINGS = 128  # each holds a file descriptor, and macOS allows 256


def read_sampling(folder: Path) -> Sampling:
    """Return the sampling in a store's header. Raises `SoundsightError` if that is missing or damaged."""
    header = folders.read_header(folder, "store", FORMAT_VERSION)
    try:
        return Sampling.model_validate(header.get("sampling"))
    except ValidationError as error:
        raise folders.damaged(folder / "store.json", "store", error) from None


class Store:
    """A read-only view of a store as it was when opened. `folder` may also be the output of `run`.

    Attributes:
        folder: The absolute path of the store.
        sampling: The frame rate, frame size and sample rate of its recordings.
        videos: The catalogue row of each entry of the footage, including those that could not be read.
        origin: The folder, file or manifest that it was prepared from.
        root: The folder that the names of videos are relative to.
        unfinished: The number of entries that `prepare` has not reached yet.
        is_sample: Whether it holds only a sample of the footage, as `run` makes of a large archive.

    Raises:
        SoundsightError: The folder is not a store, or is damaged.
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = folders.part_of_run(folder, "store").absolute()
        self.sampling = read_sampling(self.folder)
        catalogue = Catalogue(self.folder, "store")
        rows = catalogue.rows()
        self.root = catalogue.root
        self.origin = catalogue.origin or self.root
        self.videos = [video for video, _ in rows]
        self.unfinished = max(catalogue.expected - len(rows), 0)
        self.is_sample = catalogue.sample is not None
        self.empty, self.mounts = catalogue.empty, catalogue.mounts
        self._fingerprints = {video.name: video.fingerprint for video, location in rows if location}
        self._files = {video.name: location for video, location in rows if location}
        self._open = lru_cache(_OPEN_RECORDINGS)(Recording)

    def open(self, video: Video) -> Recording:
        """Return the recording of `video`. Raises `SoundsightError` if the store has none."""
        if video.name not in self._files:
            raise SoundsightError(f"{self.folder} has no recording of {video.name}: {video.reason or 'not prepared'}.")
        return self._open(self.folder / self._files[video.name])

    def copy_of(self, video: Video) -> Recording | None:
        """Return the recording of an index's `video`, or None unless the store was made from the identical file."""
        return self.open(video) if self._fingerprints.get(video.name) == video.fingerprint else None

    def path_of(self, video: Video) -> Path | None:
        """Return the path of the recording of `video`, or None if the store has none."""
        return self.folder / self._files[video.name] if video.name in self._files else None

    def require_finished(self) -> None:
        """Raise `SoundsightError` if `prepare` was interrupted and has not been repeated."""
        if self.unfinished:
            raise SoundsightError(f"{self.folder} is not finished. Repeat `soundsight prepare` to read the rest.")

    def serves(self, need: Sampling, picture_size: int) -> bool:
        """Return whether the store is dense enough for a model that decodes as `need` and resizes to `picture_size`."""
        return self.sampling.covers(need.model_copy(update={"short_side": min(need.short_side, picture_size)}))

    def require_usable(self, need: Sampling, picture_size: int, model: Path, verb: str) -> None:
        """Raise `SoundsightError` unless the store is finished and `serves` the model in the folder `model`.

        `verb`, such as "Index", begins the advice to use the original footage instead.
        """
        self.require_finished()
        if not self.serves(need, picture_size):
            problem = f"{self.folder} holds {self.sampling}, and {model} needs {need}."
            raise SoundsightError(f"{problem} {verb} the footage itself: {self.origin}.")

    def refuse_output(self, out: PathLike) -> None:
        """Raise `SoundsightError` if `out` lies inside the footage that this store was prepared from."""
        refuse_inside_origin(out, self.origin)

    def summary(self) -> str:
        """Return a few lines that tell the user what was read and how much of it can be trained on."""
        trainable = [video for video in self.videos if video.trainable]
        length = format_duration(sum(video.duration for video in trainable))
        if self.is_sample and not self.unfinished:
            videos = count(len({video.path for video in trainable}), "video")
            return f"Training has a sample of the footage: {length} from {videos}."
        lines = [summarise(self.videos)]
        if trainable:
            lines.append(f"With picture and sound to train on: {count(len(trainable), 'video')} ({length}).")
        else:
            lines.append("No video has both picture and sound, so there is nothing to train on.")
        left_out = Counter(video.why_not_trainable for video in self.videos if video.readable and not video.trainable)
        if left_out:
            lines.append(f"For search alone: {', '.join(f'{why} ({n:,})' for why, n in left_out.most_common())}.")
        if self.unfinished:
            lines.append(f"Not finished: repeat `soundsight prepare` to read {count(self.unfinished, 'more file')}.")
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_open"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _open=lru_cache(_OPEN_RECORDINGS)(Recording))


def store_or_path(data: PathLike | Store) -> Store | Path:
    """Return the opened store if `data` is a store or its folder, and otherwise `data` as a path."""
    if isinstance(data, Store):
        return data
    return Store(data) if folders.has_header(folders.part_of_run(data, "store"), "store") else Path(data)
