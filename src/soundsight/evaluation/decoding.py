"""What the worker processes do: survey files, and cut from them what each network takes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from soundsight.data.entry import stamps_of
from soundsight.data.pool import Lost, Report, WorkerPool
from soundsight.data.recording import Recording
from soundsight.errors import SoundsightError
from soundsight.evaluation.items import Cut, Modality
from soundsight.media import Clip, MediaError, Source, probe
from soundsight.media.probing import looks_like_footage
from soundsight.media.types import Samples
from soundsight.models.inputs import Inputs
from soundsight.progress import track

Task = TypeVar("Task")
Result = TypeVar("Result")
Excerpt = dict[Inputs, NDArray[Any]]  # a fitted stack, or samples, for each kind of network

NOT_MEDIA = "it is not a video, sound or image file"
_MOST_AHEAD = 256  # tasks whose results may wait behind one that hangs


class Facts(NamedTuple):
    duration: float  # 0 for a still image
    size: tuple[int, int] | None
    has_sound: bool
    file_size: int


def in_order(
    pool: WorkerPool, title: str, function: Callable[[Task, Report], Result], tasks: Sequence[Task]
) -> Iterator[tuple[Task, Result | Lost]]:
    """In the tasks' order, so that batches, and with them the figures, are the same in every run."""
    numbered, ready, wanted = list(enumerate(tasks)), {}, 0
    with track(title, len(tasks)) as advance:
        for first in range(0, len(tasks), _MOST_AHEAD):
            for (number, _), result in pool.map(partial(_attempt, function), numbered[first : first + _MOST_AHEAD]):
                ready[number] = result
                advance(1)
                while wanted in ready:
                    yield tasks[wanted], ready.pop(wanted)
                    wanted += 1


def survey(source: Source, report: Report) -> Facts:
    if not looks_like_footage(source.path) and probe(source.path) == "other":
        raise SoundsightError(NOT_MEDIA)
    with Clip(source) as clip:
        duration, size = 0.0 if clip.is_still else clip.duration, clip.size if clip.has_picture else None
        return Facts(duration, size, clip.has_sound, sum(stamp[0] for stamp in stamps_of(source.path)))


def excerpts(
    cuts: list[Cut], report: Report, modality: Modality, kinds: set[Inputs], keep_shape: bool
) -> list[Excerpt]:
    """`cuts` are moments of one file."""
    assert cuts[0].source
    media = Recording(cuts[0].source.path) if cuts[0].stored else Clip(cuts[0].source)
    results: list[Excerpt] = []
    for cut in cuts:
        if modality == "sound":
            results.append({inputs: _sound(media, cut, inputs) for inputs in kinds})
        else:
            time = (cut.end or 0) / 2 if cut.time is None else cut.time
            results.append({inputs: inputs.fit(inputs.stack_at(media, time), keep_shape) for inputs in kinds})
        report(len(results) / len(cuts))
    return results


def _sound(media: Recording | Clip, cut: Cut, inputs: Inputs) -> Samples:
    sound, end = partial(media.sound, sample_rate=inputs.sample_rate), cut.end or 0
    samples = sound(cut.start, end) if cut.time is None else inputs.cut(sound, cut.time, cut.start, end)
    if not samples.size:
        raise SoundsightError("its sound is empty")
    return samples


def _attempt(function: Callable[[Task, Report], Result], numbered: tuple[int, Task], report: Report) -> Result | Lost:
    try:
        return function(numbered[1], report)
    except SoundsightError as error:
        return Lost(error.reason if isinstance(error, MediaError) else str(error))
    except Exception as error:  # no file, however odd, may stop the rest
        return Lost(f"the decoder failed ({error!r})")
