"""Finds words for what moments of the footage show and what is heard in them, for example queries and for clusters."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from torch import Tensor

from soundsight.data.recording import nearest
from soundsight.media.types import Modality
from soundsight.search.events import Event, can_name_sounds, iter_events
from soundsight.search.index import Index
from soundsight.web.strength import WORDS_WITH_FRAMES

Moment = tuple[str, float]  # a video's name and a time

# Each costs a pass through the text tower whenever the server starts, so there are few.
_SUBJECTS = (
    *("a person talking", "a singer", "a crowd", "children", "a baby", "hands", "dancing", "sport", "a stage"),
    *("a dog", "a cat", "a bird", "a horse", "a cow", "sheep", "a pig", "chickens", "insects", "wild animals", "fish"),
    *("a guitar", "a piano", "a violin", "a cello", "drums", "a flute", "a trumpet", "a saxophone", "an accordion"),
    *("an orchestra", "a bell", "a car", "a truck", "a bus", "a motorcycle", "a bicycle", "a train", "an airplane"),
    *("a helicopter", "a boat", "an emergency vehicle", "a tractor", "an engine", "a machine", "a robot", "tools"),
    *("a gun", "fire", "fireworks", "a computer", "a phone", "a clock", "a toy", "food", "cooking", "a kitchen"),
    *("a bathroom", "a living room", "an office", "a shop", "a street", "a building", "a garden", "a forest"),
    *("a field", "mountains", "the sea", "a river", "rain", "snow", "the sky", "a cartoon", "a video game"),
    "a title screen",
)
_SAMPLE_ROWS, _EXAMPLES = 200, 5


class Namer:
    """Names moments of one index, as far as its model and its taught kinds allow."""

    def __init__(self, index: Index) -> None:
        self._index = index

    @cached_property
    def _subjects(self) -> Tensor:
        return self._index.model.text_encoder.for_names(_SUBJECTS)

    def seen(self, moments: Sequence[Moment]) -> list[list[str]]:
        """Return, for each moment, the subject that its picture fits best, if it fits any well."""
        if self._index.model.architecture.text_trunk is None:
            return [[] for _ in moments]
        return [self._subject_at(name, time) for name, time in moments]

    def heard(self, moments: Sequence[Moment]) -> list[list[str]]:
        """Return, for each moment, the captions of the events that are going on."""
        events = defaultdict[str, list[Event]](list)
        if moments and can_name_sounds(self._index):
            for event in iter_events(self._index, video=list({name for name, _ in moments})):
                events[event.name].append(event)
        return [[own.caption for own in events[name] if own.start <= time <= own.end] for name, time in moments]

    def example_queries(self) -> dict[str, list[str]]:
        """Return a few words that find "frames", and a few that find "sounds": those that suit the most videos."""
        captions = {tag.caption for tag in self._index.model.tags}  # typed words do not reach a taught kind
        heard = [word for word in self._commonest("sounds", self.heard) if word in captions]
        return {"frames": self._commonest("frames", self.seen)[:_EXAMPLES], "sounds": heard[:_EXAMPLES]}

    def _commonest(self, modality: Modality, words_for: Callable[[list[Moment]], list[list[str]]]) -> list[str]:
        names, rows = self._index.sample(modality, _SAMPLE_ROWS)
        found = words_for(list(zip(names, rows.times.tolist(), strict=True)))
        pairs = {(word, name) for name, own in zip(names, found, strict=True) for word in own}
        return [word for word, _ in Counter(word for word, _ in sorted(pairs)).most_common()]

    def _subject_at(self, name: str, time: float) -> list[str]:
        if (frames := self._index.vectors(name, "frames")) is None:
            return []
        cosine, best = (self._subjects @ frames.frozen[int(nearest(frames.times.numpy(), time))].float()).max(0)
        return [_SUBJECTS[int(best)]] if cosine >= WORDS_WITH_FRAMES else []
