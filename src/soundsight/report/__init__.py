"""Writes `report.html`, one self-contained page that says how a run went."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from soundsight import folders
from soundsight.data.store import Store
from soundsight.data.video import Video, summarise
from soundsight.evaluation.audit import audit
from soundsight.folders import PathLike
from soundsight.models.model import Model
from soundsight.progress import count, format_command, format_duration, is_printable, printable
from soundsight.report.charts import learning_curves
from soundsight.report.contents import commonest_sounds, how_far_to_trust
from soundsight.report.examples import Examples
from soundsight.search.events import NEEDS_NAMES
from soundsight.search.index import Index

_MAX_REASONS, _MAX_NAMES = 100, 200


def write_report(path: PathLike, store: Store, model: Model, index: Index, *, synthetic: bool = False) -> None:
    """Write the report to `path`, for a model that was trained on `store` and an index of the same footage.

    With `synthetic`, the page warns that the footage is easier than real video.
    """
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count=count, duration=format_duration, base64=lambda data: b64encode(data).decode())
    examples = Examples(store, model, index)
    page = environment.get_template("report.html").render(
        store=store,
        sounds=commonest_sounds(index),
        needs_names=NEEDS_NAMES,
        trust=how_far_to_trust(model),
        serve_command=_shell_command(["serve", index.folder.absolute()]),
        architecture=model.architecture,
        training=model.card.training,
        reliable=model.is_reliable,
        charts=list(learning_curves(model.card.training)),
        audit=audit(store, model, quick=True),
        summary=f"{summarise(index.videos)}\n{store.summary()}" if store.is_sample else store.summary(),
        groups=group_unused_files(index.videos if store.is_sample else store.videos),
        examples=examples,
        audit_command=_shell_command(["audit", store.folder, "--model", model.folder.absolute()]),
        commands=_next_commands(examples, model, index),
        synthetic=synthetic,
    )
    with folders.atomic(Path(path)) as partial:
        partial.write_text(page, encoding="utf-8")


def _next_commands(examples: Examples, model: Model, index: Index) -> dict[str, str]:
    """Return commands to try on the user's own files, keyed by their purpose."""
    typable = [query for query in examples.queries if query.video.trainable and is_printable(str(query.video.path))]
    video, at = (typable[0].video.path, f"{typable[0].time:.1f}") if typable else ("VIDEO", "1.0")
    search = ["search", index.folder.absolute()]
    locate = ["locate", video, "--model", model.folder.absolute()]
    commands = {
        "Find frames like a picture": [*search, "--image", video, "--at", at],
        "Find sounds like a sound": [*search, "--sound", video, "--at", at, "--find", "sounds"],
    }
    if model.tags:
        commands = {"List what is heard": ["events", index.folder.absolute()], **commands}
    if model.architecture.text_trunk:
        commands = {"Find frames by words": [*search, "a person"], **commands}
    if model.is_reliable and model.architecture.shares_space:
        commands["Find what makes a sound"] = [*search, "--sound", video, "--at", at]
    if model.is_reliable and model.architecture.locates:
        commands["Paint the heatmap onto a video"] = [*locate, "--out", "heatmap.mp4"]
        commands["Swap in another sound"] = [*locate, "--sound", "SOUND", "--out", "swapped.mp4"]
    return {purpose: _shell_command(words) for purpose, words in commands.items()}


def _shell_command(words: Iterable[object]) -> str:
    return format_command(["soundsight", *words])


@dataclass(frozen=True)
class FileReason:
    """One reason why files were not used in full, with their total and the names of the first few."""

    text: str
    total: int
    names: list[str]  # the first few


@dataclass(frozen=True)
class FileGroup:
    """The files that had one outcome, such as being skipped. Only the commonest reasons are listed."""

    title: str
    total: int
    reasons: list[FileReason]  # the commonest, which need not add up to `total`


def group_unused_files(videos: Sequence[Video]) -> list[FileGroup]:
    """Group the files that were not used in full by outcome and by reason, leaving out empty groups."""
    statuses = {"Skipped": "skipped", "Read in part": "partial", "Ignored": "ignored"}
    groups = [
        _group(title, [(video.name, video.reason) for video in videos if video.status == status])
        for title, status in statuses.items()
    ]
    left_out = [(video.name, video.why_not_trainable) for video in videos if video.readable and not video.trainable]
    return [group for group in (*groups, _group("Searchable, but left out of training", left_out)) if group.total]


def _group(title: str, files: list[tuple[str, str | None]]) -> FileGroup:
    names = defaultdict(list)
    for name, reason in files:
        names[reason or ""].append(name)
    commonest = sorted(names.items(), key=lambda item: -len(item[1]))[:_MAX_REASONS]
    return FileGroup(title, len(files), [FileReason(text, len(some), some[:_MAX_NAMES]) for text, some in commonest])
