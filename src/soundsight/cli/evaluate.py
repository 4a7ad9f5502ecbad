"""The commands that measure a model: `evaluate` with its subcommands, and `audit`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

import soundsight
from soundsight.cli import options
from soundsight.cli.options import print_result, without_format
from soundsight.progress import count

Data = Annotated[Path, Argument(help="Footage, a store, or a benchmark's list.", show_default=False)]
Models = Annotated[list[str] | None, Option("--model", help="A model to score. Repeat it for several.")]
Arrays = Annotated[list[Path] | None, Option(help="Another model's outputs, as .npz or .npy. Repeat it for several.")]
Media = Annotated[Path | None, Option(help="The folder that holds the files of the list.")]
Ontology = Annotated[Path | None, Option(help="AudioSet's ontology.json.")]
Instruments = Annotated[bool, Option("--instruments", help="Keep the paper's 110 classes of AudioSet.")]
Negatives = Annotated[Path | None, Option(help="SLAVC's list of pairs whose source is not in view.")]

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Score models on benchmarks, beside baselines.")


@app.command()
def avc(
    data: Data,
    models: Models = None,
    arrays: Arrays = None,
    media: Media = None,
    ontology: Ontology = None,
    instruments: Instruments = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Score audio-visual correspondence: telling each second's own sound from other sounds."""
    _evaluate("avc", **locals())


@app.command()
def retrieval(
    data: Data,
    models: Models = None,
    arrays: Arrays = None,
    media: Media = None,
    ontology: Ontology = None,
    instruments: Instruments = False,
    k: Annotated[list[int], Option("-k", help="The depth of P@k and R@k. Repeat it for several.")] = [1, 10],  # noqa: B006
    vgg16: Annotated[bool, Option("--vgg16", help="Add the VGG16-ImageNet baselines: a 550 MB download.")] = False,
    fit_on: Annotated[Path | None, Option(help="Training footage or a store, on which to fit CCA for L3.")] = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Score retrieval within and between pictures and sounds."""
    _evaluate("retrieval", **locals())


@app.command("localization", hidden=True)
@app.command()
def localisation(
    data: Data,
    models: Models = None,
    arrays: Arrays = None,
    media: Media = None,
    negatives: Negatives = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Score heatmaps against the boxes drawn around the sources of sounds."""
    _evaluate("localisation", **locals())


@app.command()
def items(
    task: Literal["avc", "retrieval", "localisation", "localization"],
    data: Data,
    media: Media = None,
    ontology: Ontology = None,
    instruments: Instruments = False,
    negatives: Negatives = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """List the files and times that a task scores, as CSV, in the order that --arrays follow."""
    rows = soundsight.evaluation_items(**without_format(locals()))
    from soundsight.evaluation.listings import as_csv  # imported here so that --help does not load torch

    print_result(as_json, rows, as_csv(rows).removesuffix("\n") if rows else "")


@app.command()
def manifest(
    listing: Annotated[Path, Argument(help="A benchmark's list of videos.", show_default=False)],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    media: Media = None,
    ontology: Ontology = None,
    instruments: Instruments = False,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Write the listed clips that you have as a manifest to train on. It holds no labels."""
    clips = soundsight.write_manifest(**without_format(locals()))
    print_result(as_json, {"manifest": str(out), "clips": clips}, f"{out}: {count(clips, 'clip')}.")


def _evaluate(task: str, models: list[str] | None, arrays: list[Path] | None, as_json: bool, **choices: Any) -> None:
    named = {str(path): path for path in arrays or ()}
    result = soundsight.evaluate(task, models=models or (), arrays=named, **choices)
    print_result(as_json, result.as_json(), result.table())


def audit(
    data: Annotated[Path, Argument(help="A store, footage, or the output of `run`.", show_default=False)],
    model: Annotated[str | None, Option(help="The model. The default is the run's own, or else none.")] = None,
    quick: Annotated[bool, Option("--quick", help="Make only the report's checks, on small samples.")] = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Check whether a model's scores on this footage come from a shortcut."""
    result = soundsight.audit(**without_format(locals()))
    print_result(as_json, result.as_json(), result.summary())
