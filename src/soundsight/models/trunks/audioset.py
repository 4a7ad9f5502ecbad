"""AudioSet's classes of sound, which most sound models tag: their names, and which is a kind of which."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Tag(NamedTuple):
    """One class of sound.

    Attributes:
        name: As the sound model gives it. Commas separate its synonyms, as in "Chicken, rooster".
        caption: A few words for a subtitle, such as "dog barking".
        ancestors: The names of the classes that it is a kind of, the nearest first.
        is_background: Whether it is noise, a kind of room or the like, which a log leaves out.
        is_broad: Whether it says little beside a more specific class, as "Animal" does.
        is_like_room_tone: Whether faint, steady noise is often taken for it, as for "Waterfall".
    """

    name: str
    caption: str
    ancestors: tuple[str, ...] = ()
    is_background: bool = False
    is_broad: bool = False
    is_like_room_tone: bool = False


@cache
def _tags() -> dict[str, Tag]:
    tags, path = dict[str, Tag](), list[str]()
    for line in files(__package__).joinpath("audioset.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            name, _, caption = line.lstrip(" -~=").partition(" | ")
            path[(len(line) - len(line.lstrip())) // 2 :] = [name]
            marks, ancestors = line[: line.index(name)], tuple(path[-2::-1])
            is_steady = "=" in marks or any(tags[ancestor].is_like_room_tone for ancestor in ancestors)
            tags[name] = Tag(name, caption or _plain(name), ancestors, "-" in marks, "~" in marks, is_steady)
    return tags


def audioset_names() -> tuple[str, ...]:
    """Return the names of the 521 AudioSet classes that YAMNet knows, in the order of its outputs."""
    return tuple(_tags())


def describe_tags(names: Sequence[str]) -> list[Tag]:
    """Return what is known of each of a sound model's tags. One that is not AudioSet's has no ancestors."""
    return [_tags().get(name) or Tag(name, _plain(name)) for name in names]


def _plain(name: str) -> str:
    return name.partition(",")[0].partition(" (")[0].lower()
