"""The commands that go from footage to a model: `demo`, `run`, `prepare` and `train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import soundsight
from soundsight.cli import options
from soundsight.cli.options import RECIPES, print_result, without_format


def demo(
    out: Annotated[Path, Option(help="Where the footage and the results go.")] = Path("soundsight-demo"),
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Make synthetic footage and learn from it. Downloads nothing."""
    result = soundsight.demo(out, device=device)
    print_result(as_json, result.as_json(), result.summary())


def run(
    footage: options.Footage,
    out: Annotated[Path, Option(help="The folder for the store, model, index and report.")],
    recipe: options.Recipe = "pretrained",
    picture_model: options.PictureModel = None,
    sound_model: options.SoundModel = None,
    minutes: options.Minutes = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    device: options.Device = "auto",
    retrain: options.Retrain = False,
    allow_drop: options.AllowDrop = False,
    as_json: options.Json = False,
) -> None:
    """Read footage, train on it, index it and write a report."""
    result = soundsight.run(**without_format(locals()))
    print_result(as_json, result.as_json(), result.summary())


def prepare(
    footage: options.Footage,
    out: Annotated[Path, Option(help="The folder for the store.")],
    recipe: options.Recipe = "pretrained",
    workers: options.Workers = None,
    ray: options.Ray = None,
    allow_drop: options.AllowDrop = False,
    as_json: options.Json = False,
) -> None:
    """Decode footage into a store for training."""
    store = soundsight.prepare(**without_format(locals()))
    print_result(as_json, [video.as_json() for video in store.videos], out)


def train(
    store: Annotated[Path, Argument(help="What `prepare` wrote.", show_default=False)],
    out: Annotated[Path, Option(help="The folder for the model.")],
    recipe: Annotated[str | None, Option(help=f"{RECIPES} The default is pretrained, or that of --from.")] = None,
    network: Annotated[str | None, Option(help="For the paper recipes: ave, avol, l3, ave-mf or ave-of.")] = None,
    picture_model: options.PictureModel = None,
    sound_model: options.SoundModel = None,
    minutes: options.Minutes = None,
    steps: Annotated[int | None, Option(help="Train for this many steps, however long they take.")] = None,
    batch_size: Annotated[int | None, Option(help="Pairs in a step; under contact, runs of 16.")] = None,
    seed: options.Seed = 0,
    from_model: Annotated[str | None, Option("--from", help="A model to adapt to this footage.")] = None,
    device: options.Device = "auto",
    retrain: options.Retrain = False,
    as_json: options.Json = False,
) -> None:
    """Learn, without labels, which pictures go with which sounds."""
    model = soundsight.train(**without_format(locals()))
    if os.environ.get("RANK", "0") == "0":  # under torchrun, only the first process prints
        print_result(as_json, model.card.training.model_dump(mode="json"), out)
