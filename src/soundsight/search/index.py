"""Opening an index and searching it by words, a sound, an image, an indexed moment or an embedding."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.entry import is_array_episode
from soundsight.data.footage import refuse_inside_origin
from soundsight.data.recording import nearest
from soundsight.data.video import Video, summarise, why_unavailable
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip
from soundsight.media.tensors import as_array
from soundsight.media.types import Modality
from soundsight.models.card import SOUND_MODEL_REMEDY
from soundsight.models.devices import choose_device, taking_turns
from soundsight.models.inputs import is_silent
from soundsight.models.model import Model, load
from soundsight.models.network import EMBEDDING_SIZE, EncoderOutput, average, join, weighted_mean
from soundsight.models.queries import ImageLike, SoundLike, as_stack, as_windows, image_examples, sound_examples
from soundsight.progress import count, note
from soundsight.search.batches import SoundBatch, picture_width, sound_batches
from soundsight.search.hits import Hit
from soundsight.search.kinds import TaughtKinds
from soundsight.search.results import Results
from soundsight.search.rows import IndexRows, RowNumbers
from soundsight.search.scan import Query, find_hits
from soundsight.search.shards import MODALITIES, Vectors, read_snapshot

FORMAT_VERSION = 2  # shards have checksums, and rows have `stamps` and `content`
MODEL = "model"
# An index is rebuilt in the first of these subfolders, which is renamed to the second once it is whole.
REBUILDING, REBUILT = "rebuilding", "rebuilt"
_MOST_MISSING_NAMED = 5
_FRAMES_FOR_WORDS = 5
_REACH = 0.51  # seconds by which a moment may lie outside its file


def open_index(folder: PathLike, model: PathLike | Model | None = None, device: str = "auto") -> "Index":
    """Open an index for searching.

    Args:
        folder: The index's folder, or the output folder of `run`.
        model: The model that made the index, or its folder. The default is the index's own copy.
        device: Where queries are encoded: a torch device such as "cpu" or "cuda", or "auto".

    Returns:
        The index as it is now.

    Raises:
        SoundsightError: If there is no index, it is damaged, or another model made it.
    """
    return Index(folders.part_of_run(folder, "index"), None if model is None else load(model, device), device)


def read_fingerprint(folder: Path) -> str:
    """Return the fingerprint of the model that made the index in `folder`."""
    fingerprint = folders.read_header(folder, "index", FORMAT_VERSION).get("model")
    if not isinstance(fingerprint, str):
        raise folders.damaged(folder / "index.json", "index", "it names no model")
    return fingerprint


def current_folder(folder: Path) -> Path:
    """Return the folder to read: that of a rebuilt index until it has been copied into place, and else `folder`."""
    return folder / REBUILT if folders.has_header(folder / REBUILT, "index") else folder


def wrong_model_error(folder: Path, model: Model) -> SoundsightError:
    """Return the error to raise when the index in `folder` was not made by `model`."""
    return SoundsightError(
        f"{folder} was made with another model than {model.folder}, and their vectors cannot be compared. "
        f"Use its own model, {folder / MODEL}, or run `soundsight index` with a new --out."
    )


class Index:
    """A searchable index, from `index` or `open_index`.

    It shows the folder as it was when opened, so open it again to see later updates. Any number of threads may share
    it. It has one row for each moment of each of the two modalities, "frames" and "sounds".

    Attributes:
        folder: The index's folder.
        model: The model that made it, which also encodes queries.
        unfinished: How many files an interrupted `index` has yet to add.
    """

    def __init__(self, folder: Path, model: Model | None = None, device: str = "auto") -> None:
        self.folder = folder
        while True:  # start again if a rebuilt index takes this one's place meanwhile
            edition = _edition(folder)
            try:
                self._open(edition[0], model, device)
            except SoundsightError:
                if _edition(folder) == edition:
                    raise
            else:
                if _edition(folder) == edition:
                    return

    def _open(self, folder: Path, model: Model | None, device: str) -> None:
        fingerprint, self._stamp = read_fingerprint(folder), _stamp(self.folder)
        catalogue = Catalogue(folder, "index")
        self._origin = catalogue.origin
        self._snapshot = read_snapshot(catalogue)
        self._listing = self._snapshot.listing
        self._rows = cache(partial(IndexRows, self._snapshot))
        self.unfinished = max(catalogue.expected - len(self._listing), 0)
        self.model = model or _own_model(folder, fingerprint, device)
        if self.model.card.fingerprint != fingerprint:
            raise wrong_model_error(folder, self.model)

    def __repr__(self) -> str:
        return f"Index({str(self.folder)!r})"

    @cached_property
    def videos(self) -> list[Video]:
        """Every file of the footage, with those that were skipped."""
        return [self._listing[file] for file in range(len(self._listing))]

    @property
    def is_stale(self) -> bool:
        """Whether the folder has been updated since it was opened."""
        return _stamp(self.folder) != self._stamp

    def refuse_output(self, out: PathLike) -> None:
        """Raise a `SoundsightError` if `out` lies inside the footage that was indexed."""
        refuse_inside_origin(out, self._origin)

    def video(self, name: str) -> Video:
        """Return the file called `name`, or raise a `SoundsightError` if the index has none."""
        return self._listing[self._file_number(name)]

    def video_numbered(self, file: int) -> Video:
        """Return the file that has this place in `videos`."""
        return self._listing[file]

    def files_called(self, name_or_path: PathLike) -> RowNumbers:
        """Return the places in `videos` of the file with this name, or else of those at this path.

        Raises:
            SoundsightError: If there are none.
        """
        name = Path(name_or_path).as_posix()
        by_path = [] if self._listing.find(name) is not None else self._listing.find_path(Path(name))
        return np.array(by_path or [self._file_number(name)])

    @property
    def sound_counts(self) -> RowNumbers:
        """The number of rows of sound that each of `videos` has."""
        return np.diff(self._listing.ranges["sounds"])[:, 0]

    @property
    def picture_width(self) -> int:
        """The width of `Vectors.frozen` for frames, or 0 if the index has none."""
        return picture_width(self._snapshot)

    def sound_batches(self, files: RowNumbers | None = None) -> Iterator[SoundBatch]:
        """Yield the rows of sound of all files, or of those at these rising places in `videos`, a batch at a time."""
        files = np.arange(len(self._listing)) if files is None else files
        with_timing = self.model.inputs.task.compares_timing
        return sound_batches(self._snapshot, files[self.sound_counts[files] > 0], with_timing)

    def kinds_for(self, model: Model) -> TaughtKinds:
        """Return the taught kinds, to apply to what `model` encodes.

        Raises:
            SoundsightError: If there are none, or another model made the index.
        """
        from soundsight.search.teach import taught_kinds  # which imports this module

        if model.card.fingerprint != self.model.card.fingerprint:
            raise wrong_model_error(self.folder, model)
        if not (kinds := taught_kinds(self)):
            raise SoundsightError(f"{self.folder} has no taught kinds. Teach it some with `soundsight teach`.")
        return TaughtKinds(kinds, model.inputs.task.compares_timing)

    def vectors(self, name: str, side: Modality) -> Vectors | None:
        """Return the rows of the file `name` in the modality `side`, in order of time, or None if it has none.

        Raises:
            SoundsightError: If there is no such file, or `side` is not "frames" or "sounds".
        """
        _check_modality("side", side)
        return self._snapshot.vectors(self._file_number(name)).get(side)

    def sample(self, side: Modality, count: int, seed: int = 0) -> tuple[list[str], Vectors]:
        """Draw random rows evenly from the whole index.

        Args:
            side: The modality, "frames" or "sounds".
            count: How many rows to draw. An index with fewer gives all that it has.
            seed: Seeds the draw.

        Returns:
            The name of each row's file, and the rows' vectors.
        """
        _check_modality("side", side)
        rows = self._rows(side)
        drawn = rows.draw(count, seed)
        return [self._listing[file].name for file in rows.files(drawn).tolist()], rows.vectors(drawn)

    @taking_turns()
    def search(
        self,
        *,
        text: str | None = None,
        sound: SoundLike | Sequence[SoundLike] | None = None,
        image: ImageLike | Sequence[ImageLike] | None = None,
        at: float | None = None,
        find: Modality = "frames",
        k: int = 10,
        sample_rate: int = SAMPLE_RATE,
    ) -> list[Hit]:
        """Find the moments that go best with some words, a sound or an image. Give one of the three.

        Args:
            text: A few words, such as "dog barking".
            sound: A file, a clip or an array of samples. A list of several is averaged.
            image: A file, a clip or an array of pixels. A list of several is averaged.
            at: The time in seconds to use within each sound or video.
            find: The modality to search, "frames" or "sounds".
            k: The most hits to return.
            sample_rate: That of a sound given as an array.

        Returns:
            The hits, best first.

        Raises:
            SoundsightError: If there is not exactly one kind of query, it is empty, silent or unreadable, or the model
                cannot search from it to `find`.
        """
        if sum(query is not None for query in (text, sound, image)) != 1:
            raise SoundsightError("A search takes one kind of query. Give some words, or --sound, or --image.")
        if text is not None:
            if at is not None:
                raise SoundsightError("--at is a time within a sound or a video, and words have none. Leave it out.")
            return self._search_text(text, find, k)
        if sound is not None:
            examples = [self.encode_sound(one, at, sample_rate) for one in sound_examples(sound)]
        elif image is not None:
            examples = [self.encode_image(one, at) for one in image_examples(image, self.model.inputs)]
        return self.search_encoded(average(examples), "frames" if sound is None else "sounds", find, k)

    def search_moment(
        self, name: str, time: float, *, by: Modality = "frames", find: Modality = "frames", k: int = 10
    ) -> list[Hit]:
        """Search by a moment that is already in the index. No network is loaded.

        Args:
            name: The file's name in the index.
            time: The time in seconds. The nearest row is used.
            by: Whether the query is that moment's "frames" or its "sounds".
            find: The modality to search.
            k: The most hits to return.

        Returns:
            The hits, best first.

        Raises:
            SoundsightError: If there is no such file, or it has nothing of that modality at `time`.
        """
        _check_modality("by", by)
        video, (found, encoded) = self.video(name), self._row_at(name, by, time)
        if not video.start - _REACH <= time <= video.end + _REACH:
            raise SoundsightError(f"{name} has nothing at {time:g} s. Give {video.start:g} to {video.end:g} s.")
        inside = min(max(time, video.start + 0.5), video.end - 0.5)  # a last sliver has no row
        if by == "sounds" and min(abs(found - time), abs(found - inside)) > self.model.inputs.task.row_reach:
            raise SoundsightError(f"{name} is silent at {time:g} s. Its nearest sound is at {found:g} s.")
        return self.search_encoded(encoded, by, find, k)

    def search_embedding(self, vector: ArrayLike, *, by: Modality, find: Modality = "frames", k: int = 10) -> list[Hit]:
        """Search by an embedding, such as that of one cell of a picture.

        Args:
            vector: (128,) numbers from the index's model. Their length does not matter.
            by: The modality that `vector` came from, "frames" or "sounds".
            find: The modality to search.
            k: The most hits to return.

        Returns:
            The hits, best first.

        Raises:
            SoundsightError: If `vector` has the wrong shape, is not finite, or is all zeros.
        """
        _check_modality("by", by)
        embedding = torch.tensor(as_array(vector, np.float32))
        if embedding.shape != (EMBEDDING_SIZE,) or not 0 < embedding.norm() < torch.inf:
            raise SoundsightError(f"The vector is no embedding. Give {EMBEDDING_SIZE} finite numbers, not all zero.")
        return self.search_encoded(EncoderOutput(embedding[None]), by, find, k)

    @taking_turns()
    def search_encoded(self, encoded: EncoderOutput, by: Modality, find: Modality, k: int) -> list[Hit]:
        """Return the best `k` hits in the modality `find` for a query that is already encoded.

        `encoded` comes from `encode_sound` or `encode_image`, and `by` is "sounds" or "frames" to match.
        """
        _check_modality("--find", find)
        find = self.model.inputs.task.modality_to_search(by, find)
        encoded = encoded._replace(cells=None).map(lambda part: F.normalize(part.float())[0].cpu())
        return self._find(
            self._same_modality_query(encoded) if by == find else self._cross_modal_query(encoded), find, k
        )

    def encode_sound(self, sound: SoundLike, at: float | None, sample_rate: int) -> EncoderOutput:
        """Encode a query sound, with arguments as for `search`. Silence raises a `SoundsightError`."""
        windows = as_windows(sound, self.model.inputs, sample_rate, at, find_hit=True)
        if is_silent(windows[0]):  # the loudest comes first
            name = sound.source.path if isinstance(sound, Clip) else sound
            name = name if isinstance(name, str | Path) else "The sound"
            when, remedy = ("", "another sound") if at is None else (f" at {at:g} s", "another moment")
            raise SoundsightError(f"{name} is silent{when}, so there is nothing to search for. Give {remedy}.")
        return self.model.encode_sounds([windows])

    def encode_image(self, image: ImageLike, at: float | None) -> EncoderOutput:
        """Encode a query image, or the frame at `at` seconds of a video."""
        inputs = self.model.inputs
        return self.model.encode_stacks([inputs.fit(as_stack(image, inputs, at))])

    def summary(self) -> str:
        """Return a few lines that tell a user what the index holds."""
        frames, sounds = (self._rows(modality).count for modality in MODALITIES)
        lines = [summarise(self.videos), f"Searchable: {count(frames, 'moment')} of picture and {sounds:,} of sound."]
        if self.unfinished:
            lines.append(f"Not finished: repeat `soundsight index` to add {count(self.unfinished, 'more file')}.")
        return "\n".join(lines)

    def _find(self, query: Query, find: Modality, k: int) -> list[Hit]:
        if k < 1:
            raise SoundsightError(f"-k is {k}. Give 1 or more.")
        hits = find_hits(self._rows(find), query, k, self.model.inputs.task.row_span)
        _note_unavailable([self.video(hit.name) for hit in hits])
        return Results(hits)

    def _search_text(self, text: str, find: Modality, k: int) -> list[Hit]:
        _check_modality("--find", find)
        model, encoder = self.model, self.model.text_encoder
        if find == "frames":
            return self._find({"features": encoder.for_pictures(text).numpy()}, find, k)
        if model.architecture.has_general_part:
            return self._find({"features": encoder.for_tags(text).numpy()}, find, k)
        if not model.is_reliable:
            problem = "Finding sounds by words takes a sound model, or a model that has learned from the footage."
            raise SoundsightError(f"{problem} {SOUND_MODEL_REMEDY}")
        # Without tags, words reach sounds through the frames that they describe.
        query = {"features": encoder.for_pictures(text).numpy()}
        frames = find_hits(self._rows("frames"), query, _FRAMES_FOR_WORDS, model.inputs.task.row_span)
        examples = [self._row_at(hit.name, "frames", hit.time)[1] for hit in frames]
        ranks = torch.arange(1, len(examples) + 1)
        return self.search_encoded(weighted_mean(join(examples), 1 / ranks), "frames", find, k) if frames else []

    def _row_at(self, name: str, modality: Modality, time: float) -> tuple[float, EncoderOutput]:
        """Return the time and the vectors of the row of the file `name` that is nearest to `time`."""
        if (vectors := self.vectors(name, modality)) is None:
            what = "picture" if modality == "frames" else "sound"
            raise SoundsightError(f"{name} has no {what} in the index. Search by another file.")
        row = int(nearest(vectors.times.numpy(), time))
        own = vectors.take(slice(row, row + 1))
        return float(own.times), EncoderOutput(own.embeddings, own.features).map(torch.Tensor.float)

    def _file_number(self, name: str) -> int:
        if (file := self._listing.find(name)) is None:
            raise SoundsightError(f"{self.folder} holds no file named {name!r}. Give a name from its list of videos.")
        return file

    def _same_modality_query(self, encoded: EncoderOutput) -> Query:
        """Weight the learned embedding and the frozen features as the model card says."""
        share = self.model.card.embedding_share
        if encoded.features is None or share == 1:
            return {"embeddings": encoded.embedding.numpy()}
        features = {"features": (1 - share) * encoded.features.numpy()}
        return {"embeddings": share * encoded.embedding.numpy(), **features} if share else features

    def _cross_modal_query(self, encoded: EncoderOutput) -> Query:
        remedy = "Search sounds by sound, or frames by picture."
        if not self.model.architecture.shares_space:
            raise SoundsightError(f"The model of {self.folder} gives pictures and sounds no common space. {remedy}")
        self.model.require_pairing()
        if not self.model.is_reliable:
            verdict = self.model.card.training.verdict
            note(f"The model's training ended with '{verdict}', so these hits may be no better than chance. {remedy}")
        return {"embeddings": encoded.embedding.numpy()}


def _note_unavailable(videos: list[Video]) -> None:
    files = {video.path: video for video in videos if not is_array_episode(video.path)}
    missing = [problem for video in files.values() if (problem := why_unavailable(video, quick=True))]
    for problem in missing[:_MOST_MISSING_NAMED]:
        note(problem)
    if others := missing[_MOST_MISSING_NAMED:]:
        note(f"The same goes for {count(len(others), 'more file')} among the hits.")


def _check_modality(option: str, value: str) -> None:
    if value not in MODALITIES:
        raise SoundsightError(f"{option} is {value!r}. Give frames or sounds.")


def _edition(folder: Path) -> tuple[Path, bytes | None]:
    """Return the folder to read and its header. One of them changes whenever a rebuilt index takes over."""
    current = current_folder(folder)
    with suppress(OSError):
        return current, (current / "index.json").read_bytes()
    return current, None


def _stamp(folder: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever the catalogue of the index in `folder` does.

    The modification time tells a new file from the old one, and the revision shows writes within one tick of the clock.
    """
    catalogue = Catalogue(current_folder(folder), "index")
    with suppress(OSError, SoundsightError):
        return catalogue.path.stat().st_mtime_ns, catalogue.revision
    return None


def _own_model(folder: Path, fingerprint: str, device: str) -> Model:
    choose_device(device)  # so that a wrong device is not taken for damage
    with suppress(SoundsightError):
        if (model := load(folder / MODEL, device)).card.fingerprint == fingerprint:
            return model
    remedy = "Repeat `soundsight index` to copy the model again, or upgrade soundsight."
    raise SoundsightError(f"{folder / MODEL} is missing, damaged or of a newer format. {remedy}")
