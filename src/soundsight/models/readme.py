"""Writing a model's README.md in Hugging Face's model-card format. It names none of the user's files or recipes."""

from pathlib import Path

from soundsight import folders
from soundsight.models.card import Card
from soundsight.models.trunks.base import COPIES, TrunkSpec, specs_of
from soundsight.models.trunks.huggingface import AnySoundModel
from soundsight.progress import count, format_duration

_TAG = "<!-- Made by soundsight, which writes it again with the model. Delete this line to keep your edits. -->"
_LICENCES = dict.fromkeys(
    (
        "facebook/dinov2-small",
        "facebook/dinov2-with-registers-small",
        "google/siglip2-base-patch16-224",
        "openai/whisper-tiny",
    ),
    "Apache 2.0",
)
_LAST_LINE = "- Whoever made it sets the terms of any learned weights, within those of the footage."
_HELD_OUT = {"video": "other videos of the same footage", "time": "other parts of the same videos", "none": "nothing"}


def write_readme(folder: Path, card: Card, more: str = "") -> None:
    """Write the README.md for `card` in `folder`. A user's own README is kept.

    The text `more` goes at its end, and describes the ONNX files. That of an earlier call stays as long as they do.
    """
    path = folder / "README.md"
    old = path.read_text("utf-8", "replace") if path.exists() else _TAG
    if _TAG not in old:
        return
    if not more and any(folder.glob("*.onnx")):
        more = old.partition(_LAST_LINE)[2].strip()
    sections = [_front_matter(card), _TAG, _usage(card), _training(card), _limits(card), _licences(card, folder), more]
    with folders.atomic(path) as partial:
        partial.write_text("\n\n".join(filter(None, sections)) + "\n", "utf-8")


def _is_untrained(card: Card) -> bool:
    return card.training.verdict == "untrained"


def _front_matter(card: Card) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    task = ("audio-visual-correspondence", "private", "Held-out footage")  # with the data set's type and name
    held_out = card.training.held_out
    metrics = {"roc_auc": held_out.auc, "accuracy": held_out.accuracy} if held_out else {}
    results = [EvalResult(*task, name, round(value, 3)) for name, value in metrics.items()]
    data = ModelCardData(
        model_name=f"soundsight-{card.architecture.kind}",
        library_name="soundsight",
        pipeline_tag="feature-extraction",
        tags=["audio-visual", "zero-shot" if _is_untrained(card) else "self-supervised", "video"],
        base_model=[spec.source for spec in specs_of(card.architecture).values() if spec.source in _LICENCES] or None,
        eval_results=results or None,
    )
    return f"---\n{data.to_yaml()}\n---"


def _usage(card: Card) -> str:
    architecture, inputs = card.architecture, card.architecture.inputs
    space = f"Pictures and sounds {'share one space' if architecture.shares_space else 'have separate spaces'}."
    locate = "\nmodel.locate(picture, sound).heatmap  # where the sound comes from" if architecture.locates else ""
    made = "put together from public models" if _is_untrained(card) else "trained on unlabelled video"
    return f"""\
# A soundsight model

A `{architecture.kind}` network, {made} to tell which pictures go with which sounds. It embeds
{count(inputs.frames, "frame")} of {inputs.picture_size} px, and {inputs.window:g} s of sound at \
{inputs.sample_rate:,} Hz. {space}

```python
import soundsight

model = soundsight.load("owner/name")  # this model's Hugging Face id, or its folder
picture, sound = "a.{"jpg" if inputs.frames == 1 else "mp4"}", "a.wav"
model.embed_images([picture]), model.embed_sounds([sound])
model.match([picture], [sound])  # the probability that they correspond{locate}
```"""


def _training(card: Card) -> str:
    record = card.training
    if _is_untrained(card):
        return "## Training\n\nNone. It has seen no footage, and knows only what its trunks know."
    is_adapted = record.settings.get("request", {}).get("start")
    origin = "an earlier model" if is_adapted else "frozen trunks" if specs_of(card.architecture) else "random weights"
    held_out = f" ({count(record.held_out.moments, 'moment')} scored)" if record.held_out else ""
    return f"""\
## Training

| | |
|---|---|
| started from | {origin} |
| footage | {format_duration(record.trained_seconds)}, without labels |
| held out | {format_duration(record.held_out_seconds)}: {_HELD_OUT[record.split]}{held_out} |
| steps | {record.steps:,}, in {format_duration(record.seconds)} |
| verdict | {"that of the earlier model, untested here" if record.is_inherited else record.verdict} |

{record.summary()} `model.json` holds every setting."""


def _limits(card: Card) -> str:
    limits = ["It knows what occurs together, not what causes what: a room or a voice-over can stand in for a source."]
    if specs_of(card.architecture):
        limits.append("It has the gaps and biases of its trunks, which others trained, some with labels or captions.")
    limits.append("Probabilities suppose that half of all pairs correspond.")
    if not _is_untrained(card):
        limits += [
            "It learned only what its footage showed. Held-out metrics are for that footage alone.",
            "The weights can reveal things about the footage, and hold hashes that recognise it, but no file names.",
        ]
    return "\n".join(["## Limits", "", *(f"- {limit}" for limit in limits), "", f"Fingerprint: `{card.fingerprint}`"])


def _licences(card: Card, folder: Path) -> str:
    specs = specs_of(card.architecture).items()
    lines = [_trunk_licence(spec.with_copy(folder / COPIES / field)) for field, spec in specs]
    if lines and any(folder.glob("*.onnx")):
        lines.append("- The ONNX files hold weights of the trunks, even of those that the model only names.")
    return "\n".join(["## Licences", "", *(lines or ["- It holds no pretrained trunk."]), _LAST_LINE])


def _trunk_licence(spec: TrunkSpec) -> str:
    """Say whether the model holds a trunk, and on what terms. An unknown source may be private, and is not given."""
    if spec.kind == "yamnet":
        name = "Google's YAMNet, licensed under Apache 2.0. Its tags are named after AudioSet's classes (CC BY-SA 4.0)"
    elif spec.source in _LICENCES:
        name = f"`{spec.source}`, licensed under {_LICENCES[spec.source]}"
    else:
        name = "a trunk whose source is in `model.json`. Check that trunk's licence"
    if spec.local_copy:
        return f"- It holds, under `{COPIES}/`, the files of {name}."
    is_named = spec.checksums or spec.kind == AnySoundModel.kind  # the adapters' weights were never stored
    return f"- It names, and does not hold, {name}." if is_named else f"- It holds weights of {name}."
