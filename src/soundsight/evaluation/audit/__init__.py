"""Choosing what to look at, and running the checks on it."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from soundsight import folders
from soundsight.data.prepare import prepare_store
from soundsight.data.recording import Sampling
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.data.store import Store, store_or_path
from soundsight.errors import SoundsightError
from soundsight.evaluation.audit.behaviour import Responses, deaf_maps, frame_grid, one_side
from soundsight.evaluation.audit.duplicates import near_duplicates
from soundsight.evaluation.audit.findings import Audit, Finding
from soundsight.evaluation.audit.fingerprint import fingerprint
from soundsight.evaluation.audit.sample import FEWEST_UNITS, AuditSample
from soundsight.folders import PathLike
from soundsight.models.model import Model, load
from soundsight.models.saved import fold_of
from soundsight.progress import count
from soundsight.training.job import footage_digest


class Sizes(NamedTuple):
    """The most moments for each purpose."""

    encoded: int
    measured: int  # for the rig's traits
    searched: int  # of the training footage, for copies


_FULL, _QUICK = Sizes(128, 256, 20_000), Sizes(24, 96, 1000)


def audit(
    data: PathLike | Store,
    model: PathLike | Model | None = None,
    *,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
    device: str = "auto",
) -> Audit:
    """Look for five shortcuts. `data` is a store, footage, or the output of `run`, which brings its own model.

    Without a model, the checks of the footage alone are made. `quick` takes a few seconds and sees less.
    """
    if seed < 0:
        raise SoundsightError(f"--seed is {seed}. Give 0 or more.")
    if model is None and not isinstance(data, Store) and folders.has_header(Path(data, "model"), "model"):
        model = Path(data)
    loaded, source = None if model is None else load(model, device), store_or_path(data)
    need = loaded.inputs.task.sampling() if loaded else Sampling()
    if not isinstance(source, Store):
        with TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as folder:
            return _audit(prepare_store(source, folder, need, workers), loaded, quick, seed)
    source.require_finished()
    if loaded and source.sampling.frame_rate < need.frame_rate and loaded.inputs.frames > 1:
        raise SoundsightError(f"{source.folder} holds {source.sampling}, too few for this model. Give the footage.")
    return _audit(source, loaded, quick, seed)


def _audit(store: Store, model: Model | None, quick: bool, seed: int) -> Audit:
    sizes, split = _QUICK if quick else _FULL, split_footage(videos_to_train_on(store))
    everything = split.train + split.held_out
    is_new = model is not None and model.card.training.footage != footage_digest(split.videos)
    untrained = split.held_out
    if model and is_new:  # footage that has grown still holds what the model trained on
        untrained = [part for part in everything if fold_of(split.videos[part.video].size, model.weights) is None]
    unseen = AuditSample.draw(store, split, untrained, sizes.encoded, seed)
    responses = _responses(model, unseen)

    def of_model(check: Callable[[Responses], Finding]) -> Finding:
        return responses if isinstance(responses, Finding) else check(responses)

    if is_new:
        copies = Finding("not applicable", "The model was not trained on this footage as it now is.")
    else:
        copies = near_duplicates(unseen, AuditSample.draw(store, split, split.train, sizes.searched, seed))
    footage = AuditSample.draw(store, split, everything, sizes.measured, seed)
    checks = {
        "cue in one side": of_model(one_side),
        "frame grid": of_model(frame_grid),
        "shared fingerprint": fingerprint(footage, None if quick or isinstance(responses, Finding) else responses),
        "near-duplicates": copies,
        "maps that ignore the sound": of_model(deaf_maps),
    }
    videos = count(unseen.videos, "video" if is_new else "held-out video")
    return Audit(f"Looked at {count(len(unseen.moments), 'moment')} of {videos}.", checks)


def _responses(model: Model | None, sample: AuditSample) -> Responses | Finding:
    """What the model makes of the sample, or why it cannot be judged."""
    if model is None:
        return Finding("not applicable", "This check needs --model.")
    if (verdict := model.card.training.verdict) in ("too little footage", "too little time"):
        return Finding("not applicable", f"The model had {verdict} to learn anything, a shortcut included.")
    if sample.unit_count < FEWEST_UNITS:
        why = f"It takes {FEWEST_UNITS} videos, or stretches of up to 15 s, that the model has not seen."
        return Finding("too little evidence", why)
    return Responses(model, sample)
