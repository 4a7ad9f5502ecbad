"""Writing a model's README.md in Hugging Face's model-card format. It names none of the user's files or recipes."""

from pathlib import Path

from soundsight import folders
from soundsight.models.card import Card
from soundsight.progress import count, format_duration

_TAG = "<!-- Made by soundsight, which writes it again with the model. Delete this line to keep your edits. -->"
_LICENCES = {"facebook/dinov2-small": "Apache 2.0", "openai/whisper-tiny": "Apache 2.0"}
_HELD_OUT = {"video": "other videos of the same footage", "time": "other parts of the same videos", "none": "nothing"}


def write_readme(folder: Path, card: Card, more: str = "") -> None:
    """Write the README.md for `card` in `folder`, with the text `more` at its end. A user's own README is kept."""
    path = folder / "README.md"
    if not path.exists() or _TAG.encode() in path.read_bytes():
        sections = [_front_matter(card), _TAG, _usage(card), _training(card), _limits(card), _licences(card), more]
        with folders.atomic(path) as partial:
            partial.write_text("\n\n".join(filter(None, sections)) + "\n", "utf-8")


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
        tags=["audio-visual", "self-supervised", "video"],
        base_model=[source for source in _trunk_sources(card) if source in _LICENCES] or None,
        eval_results=results or None,
    )
    return f"---\n{data.to_yaml()}\n---"


def _usage(card: Card) -> str:
    architecture, inputs = card.architecture, card.architecture.inputs
    space = f"Pictures and sounds {'share one space' if architecture.shares_space else 'have separate spaces'}."
    locate = "\nmodel.locate(picture, sound).heatmap  # where the sound comes from" if architecture.locates else ""
    return f"""\
# A soundsight model

A `{architecture.kind}` network, trained on unlabelled video to tell which pictures go with which sounds. It embeds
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
    is_adapted = record.settings.get("request", {}).get("start")
    origin = "an earlier model" if is_adapted else "frozen trunks" if _trunk_sources(card) else "random weights"
    held_out = f" ({count(record.held_out.moments, 'moment')} scored)" if record.held_out else ""
    return f"""\
## Training

| | |
|---|---|
| started from | {origin} |
| footage | {format_duration(record.trained_seconds)}, without labels |
| held out | {format_duration(record.held_out_seconds)}: {_HELD_OUT[record.split]}{held_out} |
| steps | {record.steps:,}, in {format_duration(record.seconds)} |
| verdict | {record.verdict} |

{record.summary()} `model.json` holds every setting."""


def _limits(card: Card) -> str:
    return f"""\
## Limits

- It knows only what its footage showed. Held-out metrics are for that same footage, and also chose the checkpoint.
- It learns what occurs together, not what causes what: a room or a voice-over can stand in for a sound's source.
- Probabilities suppose that half of all pairs correspond.
- The weights can reveal things about the footage, and list its files' sizes in bytes. They hold none of its names.

Fingerprint: `{card.fingerprint}`"""


def _licences(card: Card) -> str:
    trunks = [
        f"- It holds weights of `{source}`, licensed under {_LICENCES[source]}."
        if source in _LICENCES
        else "- It holds weights of a trunk that `model.json` names. Check that trunk's licence."
        for source in _trunk_sources(card)
    ]
    own = "- Whoever trained it sets the terms of the learned weights, within those of the footage."
    return "\n".join(["## Licences", "", *(trunks or ["- It holds no pretrained trunk."]), own])


def _trunk_sources(card: Card) -> list[str]:
    """Return the Hugging Face id or the path that each pretrained trunk came from."""
    return [part.source for _, part in card.architecture if hasattr(part, "source")]
