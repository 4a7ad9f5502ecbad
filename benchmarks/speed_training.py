"""Minutes of `scratch` beside half an hour of the paper's AVOL-Net, with the models of curves.py."""

import soundsight
from curves import RECIPES
from quality import footage_of, model_name, queries_of
from speed_inputs import trained
from speed_table import Row


def against_paper(inputs):
    paper_seconds, paper = _result(inputs, "paper", 30)
    for minutes in (0.3, 3):
        seconds, ours = _result(inputs, "scratch", minutes)
        yield Row(f"duets (composed), `--minutes {minutes}`", ours, paper, f"1/{paper_seconds / seconds:.0f} the time")


def _result(inputs, recipe, minutes):
    """The seconds of training, and the words for what they gave."""
    footage, queries = (part("duets", inputs.data, inputs.work) for part in (footage_of, queries_of))
    store = inputs.work / "duets" / ("paper-store" if recipe == "paper" else "store")
    folder = inputs.work / "curves" / model_name(recipe, minutes)
    model = trained(folder, footage, store, recipe, minutes, **RECIPES[recipe])
    pointing = soundsight.evaluate("localisation", queries, {recipe: model}).rows[recipe]["pointing"].value
    record = model.card.training
    words = f"pointing {pointing:.3f} in {record.seconds:.0f} s ({record.steps} steps, {record.waiting:.1%} waiting)"
    return record.seconds, words
