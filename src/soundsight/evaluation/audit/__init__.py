"""The audit, which looks for shortcuts: ways for a model to score well without relating what is seen to what is heard.

This module draws the samples and runs the checks, which are in `behaviour`, `fingerprint` and `duplicates`.
"""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from soundsight import folders
from soundsight.data.prepare import prepare_store
from soundsight.data.recording import Sampling
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.data.store import Store, store_or_path
from soundsight.errors import SoundsightError
from soundsight.evaluation.audit.behaviour import ModelResponses, frame_grid, maps_ignoring_sound, single_modality_cue
from soundsight.evaluation.audit.duplicates import near_duplicates
from soundsight.evaluation.audit.findings import Audit, Finding
from soundsight.evaluation.audit.fingerprint import shared_fingerprint
from soundsight.evaluation.audit.sample import FEWEST_UNITS, AuditSample
from soundsight.folders import PathLike
from soundsight.models.model import Model, load
from soundsight.progress import count
from soundsight.training.job import footage_digest

# The most moments to encode, to measure for a fingerprint, and to search for copies of held-out videos.
_FULL, _QUICK = (128, 256, 20_000), (32, 96, 1000)


def audit(
    data: PathLike | Store,
    model: PathLike | Model | None = None,
    *,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
    device: str = "auto",
) -> Audit:
    """Check footage, and a model if there is one, for five shortcuts.

    Args:
        data: A store, footage, or the output folder of `run`, whose model is then the default.
        model: The model to check. Without one, only the footage is checked.
        quick: Whether to use small samples, which takes a few seconds but may miss a shortcut.
        seed: Decides the samples.
        workers: The number of processes that decode footage which is not yet in a store.
        device: Where the model runs.

    Returns:
        The finding of each check. A flagged shortcut is not an error.

    Raises:
        SoundsightError: If the seed is negative, or the store is unfinished or has too few frames for the model.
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
    to_encode, to_measure, to_search = _QUICK if quick else _FULL
    split = split_footage(videos_to_train_on(store), model.inputs.span if model else 0)
    everything = split.train + split.held_out
    is_new = model is not None and model.card.training.footage != footage_digest(split.videos)
    untrained = split.held_out
    if model:  # new videos may have been added to those that the model trained on
        untrained = model.unseen(store, split, everything) if is_new else model.held_out_of(store, split)
    unseen = AuditSample.draw(store, split, untrained, to_encode, seed)
    responses = _responses(model, unseen)

    def of_model(check: Callable[[ModelResponses], Finding]) -> Finding:
        return responses if isinstance(responses, Finding) else check(responses)

    if is_new:
        copies = Finding("not applicable", "The model was not trained on this footage as it now is.")
    else:
        copies = near_duplicates(unseen, AuditSample.draw(store, split, split.train, to_search, seed))
    footage = AuditSample.draw(store, split, everything, to_measure, seed)
    to_probe = None if quick or isinstance(responses, Finding) else responses
    checks = {
        "cue in one side": of_model(single_modality_cue),
        "frame grid": of_model(frame_grid),
        "shared fingerprint": shared_fingerprint(footage, to_probe),
        "near-duplicates": copies,
        "maps that ignore the sound": of_model(maps_ignoring_sound),
    }
    videos = count(unseen.videos, "video" if is_new else "held-out video")
    return Audit(f"Looked at {count(len(unseen.moments), 'moment')} of {videos}.", checks)


def _responses(model: Model | None, sample: AuditSample) -> ModelResponses | Finding:
    """Return the model's responses to the sample, or a finding that says why the model cannot be checked."""
    if model is None:
        return Finding("not applicable", "This check needs --model.")
    if (verdict := model.card.training.verdict) in ("too little footage", "too little time"):
        return Finding("not applicable", f"The model had {verdict} to learn anything, a shortcut included.")
    if sample.unit_count < FEWEST_UNITS:
        why = (
            f"This check needs {FEWEST_UNITS} separate takes, or stretches of new footage, that the model has not seen."
        )
        return Finding("too little evidence", why)
    return ModelResponses(model, sample)
