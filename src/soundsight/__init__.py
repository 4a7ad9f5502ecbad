"""Learn from unlabelled video which pictures go with which sounds.

Importing this is quick: each name below loads its module, and perhaps torch, when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from soundsight.errors import SoundsightError

if TYPE_CHECKING:
    from soundsight.analysis.locate import locate as locate
    from soundsight.analysis.match import match as match
    from soundsight.analysis.match_scores import Match as Match
    from soundsight.analysis.sync import Sync as Sync
    from soundsight.analysis.sync import sync as sync
    from soundsight.analysis.timesteps import Timesteps as Timesteps
    from soundsight.analysis.timesteps import embed as embed
    from soundsight.analysis.trail import Trail as Trail
    from soundsight.app.demo import demo as demo
    from soundsight.app.figures import draw_search as draw_search
    from soundsight.app.figures import draw_sounds as draw_sounds
    from soundsight.app.run import run as run
    from soundsight.app.takeaway.clips import cut_clips as cut_clips
    from soundsight.app.takeaway.export import export as export
    from soundsight.app.takeaway.vectors import export_vectors as export_vectors
    from soundsight.app.web.serve import serve as serve
    from soundsight.data.store import Store as Store
    from soundsight.evaluation.audit import audit as audit
    from soundsight.evaluation.evaluate import evaluate as evaluate
    from soundsight.evaluation.listings import evaluation_items as evaluation_items
    from soundsight.evaluation.listings import write_manifest as write_manifest
    from soundsight.media import Clip as Clip
    from soundsight.media import read as read
    from soundsight.models.found import Found as Found
    from soundsight.models.model import Model as Model
    from soundsight.models.model import load as load
    from soundsight.search.build import index as index
    from soundsight.search.hits import Hit as Hit
    from soundsight.search.index import Index as Index
    from soundsight.search.index import open_index as open_index
    from soundsight.training.prepare import prepare as prepare
    from soundsight.training.train import train as train

_HOMES = {
    "Clip": "media",
    "Found": "models.found",
    "Hit": "search.hits",
    "Index": "search.index",
    "Match": "analysis.match_scores",
    "Model": "models.model",
    "Store": "data.store",
    "Sync": "analysis.sync",
    "Timesteps": "analysis.timesteps",
    "embed": "analysis.timesteps",
    "sync": "analysis.sync",
    "Trail": "analysis.trail",
    "audit": "evaluation.audit",
    "cut_clips": "app.takeaway.clips",
    "export": "app.takeaway.export",
    "export_vectors": "app.takeaway.vectors",
    "serve": "app.web.serve",
    "demo": "app.demo",
    "evaluate": "evaluation.evaluate",
    "evaluation_items": "evaluation.listings",
    "draw_search": "app.figures",
    "draw_sounds": "app.figures",
    "index": "search.build",
    "load": "models.model",
    "locate": "analysis.locate",
    "match": "analysis.match",
    "open_index": "search.index",
    "prepare": "training.prepare",
    "read": "media",
    "run": "app.run",
    "train": "training.train",
    "write_manifest": "evaluation.listings",
}

__all__ = ["SoundsightError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'soundsight' has no attribute {name!r}")
    return getattr(import_module(f"soundsight.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
