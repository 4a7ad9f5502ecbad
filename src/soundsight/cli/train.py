"""The commands that go from footage to a model."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli.options import (
    RECIPES,
    Device,
    Footage,
    Json,
    Minutes,
    PictureModel,
    Ray,
    Recipe,
    Retrain,
    Seed,
    SoundModel,
    Workers,
    print_result,
    without_format,
)


def demo(
    out: Annotated[Path, Option(help="Where the footage and the results go.")] = Path("soundsight-demo"),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Make synthetic footage and learn from it. Downloads nothing."""
    result = soundsight.demo(out, device=device)
    print_result(as_json, result.as_json(), result.summary())


def run(
    footage: Footage,
    out: Annotated[Path, Option(help="The folder for the store, model, index and report.")],
    recipe: Recipe = "pretrained",
    picture_model: PictureModel = None,
    sound_model: SoundModel = None,
    minutes: Minutes = None,
    seed: Seed = 0,
    workers: Workers = None,
    device: Device = "auto",
    retrain: Retrain = False,
    as_json: Json = False,
) -> None:
    """Read footage, train on it, index it and write a report."""
    result = soundsight.run(**without_format(locals()))
    print_result(as_json, result.as_json(), result.summary())


def prepare(
    footage: Footage,
    out: Annotated[Path, Option(help="The folder for the store.")],
    recipe: Recipe = "pretrained",
    workers: Workers = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Decode footage into a store for training."""
    store = soundsight.prepare(footage, out, recipe=recipe, workers=workers, ray=ray)
    print_result(as_json, [video.as_json() for video in store.videos], out)


def train(
    store: Annotated[Path, Argument(help="What `prepare` wrote.", show_default=False)],
    out: Annotated[Path, Option(help="The folder for the model.")],
    recipe: Annotated[str | None, Option(help=f"{RECIPES} The default is pretrained, or that of --from.")] = None,
    network: Annotated[str | None, Option(help="For the paper recipes: ave, avol, l3, ave-mf or ave-of.")] = None,
    picture_model: PictureModel = None,
    sound_model: SoundModel = None,
    minutes: Minutes = None,
    steps: Annotated[int | None, Option(help="Train for this many steps, however long they take.")] = None,
    batch_size: Annotated[int | None, Option(help="Pairs in a step; under contact, runs of 16.")] = None,
    seed: Seed = 0,
    from_model: Annotated[str | None, Option("--from", help="A model to adapt to this footage.")] = None,
    device: Device = "auto",
    retrain: Retrain = False,
    as_json: Json = False,
) -> None:
    """Learn, without labels, which pictures go with which sounds."""
    model = soundsight.train(**without_format(locals()))
    if os.environ.get("RANK", "0") == "0":  # of the processes that torchrun starts, one speaks
        print_result(as_json, model.card.training.model_dump(mode="json"), out)
