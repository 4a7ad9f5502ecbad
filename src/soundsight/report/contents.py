"""What the report says first: the commonest sounds of the footage, and how far its results can be trusted."""

from collections import Counter, defaultdict
from typing import NamedTuple

from soundsight.models.model import Model
from soundsight.search.events import can_name_sounds, iter_events
from soundsight.search.index import Index

_COMMONEST = 12
# The advice for each held-out AUC, which the lower end of its interval must reach.
_ADVICE = (
    (0.85, "Searches between sound and picture, and heatmaps, should mostly be right."),
    (0.65, "Take searches between sound and picture, and heatmaps, as good leads, and check those that matter."),
    (0.0, "That is weak or uncertain evidence, so check every search between sound and picture, and every heatmap."),
)


class Heard(NamedTuple):
    """One name in the log of events, with the seconds for which it is heard: in all, on screen and off screen."""

    label: str
    events: int
    seconds: float
    on_screen: float
    off_screen: float


def commonest_sounds(index: Index) -> list[Heard] | None:
    """Return the sounds that are heard for longest, or None if the index has no names for sounds."""
    if not can_name_sounds(index):
        return None
    events, seconds = Counter[str](), defaultdict[str, dict[bool | None, float]](lambda: defaultdict(float))
    for event in iter_events(index):
        events[event.label] += 1
        seconds[event.label][event.in_view] += event.end - event.start
    heard = [Heard(label, events[label], sum(own.values()), own[True], own[False]) for label, own in seconds.items()]
    return sorted(heard, key=lambda sound: -sound.seconds)[:_COMMONEST]


def how_far_to_trust(model: Model) -> str:
    """Say in plain words what the model's results are good for."""
    held_out, by_words = model.card.training.held_out, " by words," * bool(model.architecture.text_trunk)
    always = f"Searches{by_words} from sound to sound and from picture to picture"
    if not model.is_reliable:
        return f"{always} work. Do not trust searches between sound and picture, or heatmaps."
    if held_out is None:
        return (
            f"{always} work. How well it pairs sound with picture could not be measured here, so check those results."
        )
    advice = next(text for least, text in _ADVICE if max(held_out.auc - held_out.margin, 0) >= least)
    odds = f"{held_out.auc * 100:.0f} times in 100, where a guess gets 50"
    return f"On footage that it did not train on, a true pair of picture and sound beats a false one {odds}. {advice}"
