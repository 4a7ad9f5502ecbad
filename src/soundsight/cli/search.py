"""The commands that build and use an index: `index`, `search` and `serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import soundsight
from soundsight.cli import options, selects
from soundsight.cli.options import print_json, print_result, refuse_two_formats, without_format
from soundsight.data.table import one_line
from soundsight.exports.tables import hits_csv
from soundsight.progress import note

if TYPE_CHECKING:
    from soundsight.search.hits import Hit


def index(
    footage_or_store: Annotated[Path, Argument(help="A folder, file or manifest of footage, or a store.")],
    out: Annotated[Path, Option(help="The index's folder. An index that is there is brought up to date.")],
    model: options.ModelOrNone = None,
    sound_model: options.SoundModel = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    allow_drop: options.AllowDrop = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Make footage searchable by words, by sound and by picture."""
    made = soundsight.index(**without_format(locals()))
    result = {"index": str(made.folder), "files": [video.as_json() for video in made.videos]}
    print_result(as_json, result, made.summary())


def search(
    index: options.IndexFolder,
    words: Annotated[
        list[str] | None, Argument(help="What to look for, such as: dog barking", show_default=False)
    ] = None,
    sound: Annotated[list[Path] | None, Option(help="A sound file or a video. Several are averaged.")] = None,
    image: Annotated[list[Path] | None, Option(help="An image, or a frame of a video. Several are averaged.")] = None,
    at: Annotated[float | None, Option(help="The moment of the query to use, in seconds.")] = None,
    find: Annotated[Literal["frames", "sounds"], Option(help="What to look through.")] = "frames",
    k: Annotated[int, Option("-k", help="How many hits to give.")] = 10,
    timeline: selects.Timeline = None,
    clips: selects.Clips = None,
    longest: selects.Longest = 30.0,
    handles: selects.Handles = None,
    as_csv: options.Csv = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Find the moments that go with some words, a sound or a picture."""
    refuse_two_formats(as_csv, as_json)
    opened = soundsight.open_index(index, device=device)
    asked, text = selects.SelectOptions(opened, timeline, clips, longest, handles), " ".join(words) if words else None
    hits = opened.search(text=text, sound=sound or None, image=image or None, at=at, find=find, k=k)
    if opened.unfinished:
        note(f"{opened.folder} is not finished, so some of the footage was not searched.")
    if not hits:
        note(f"{opened.folder} holds no {find}.")
    if as_json:
        print_json([hit.as_json() for hit in hits])
    elif as_csv:
        print(hits_csv(hits), end="")
    elif hits:
        print(_hits_table(hits))
    examples = [path for given in (sound, image) for path in ([given] if isinstance(given, Path) else given or ())]
    asked.write(lambda: hits, text or f"like {', '.join(path.name for path in examples)}")


def _hits_table(hits: list["Hit"]) -> str:
    lines = [f"{hit.score:6.3f} {hit.start:8.1f} {hit.end:8.1f}  {one_line(hit.video)}" for hit in hits]
    return "\n".join([f"{'score':>6} {'start':>8} {'end':>8}  video", *lines])


def serve(
    folder: Annotated[Path, Argument(help="The output folder of `run`, or an index.", show_default=False)],
    port: Annotated[int, Option(help="0 takes any free port.")] = 8765,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="SOUNDSIGHT_TOKEN", help="The secret that visitors must give; random by default.")
    ] = None,
    no_token: Annotated[bool, Option("--no-token", help="Let in every account on this machine.")] = False,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    device: options.Device = "auto",
) -> None:
    """Search, watch and log footage in a web browser."""
    soundsight.serve(**locals())
