"""Decides how much of the footage `run` has the time and the disk space to keep in its store.

Of a large archive, the store keeps only a sample for training. The index always covers everything.
"""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from soundsight import folders
from soundsight.data import sample
from soundsight.data.catalogue import Catalogue
from soundsight.data.changes import compare, survey_of
from soundsight.data.decoding import decoding_pool
from soundsight.data.entry import Entry
from soundsight.data.estimate import Estimate, estimate
from soundsight.data.footage import Footage, Sample
from soundsight.data.video import Video
from soundsight.data.visits import peak_disk_share
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models.card import Card
from soundsight.models.encode import encode_blanks
from soundsight.models.model import load
from soundsight.models.network import Network
from soundsight.models.saved import read_card
from soundsight.progress import format_duration, format_size, note
from soundsight.search.build import needs_rebuilding
from soundsight.search.embedding import index_bytes_per_second
from soundsight.search.index import REBUILDING, current_folder
from soundsight.training.cache import MIN_FREE_DISK, extract
from soundsight.training.job import has_outgrown, make_request
from soundsight.training.recipe import Recipe, load_recipe
from soundsight.training.recipe_files import read_sampling
from soundsight.training.trainer import stored_weights

_CHECKPOINT_COPIES = 8  # latest and best weights and two optimiser states, doubled while the file is replaced

_SAMPLE_PER_MINUTE = 3600.0  # seconds of footage for a minute of training
_ALWAYS_WHOLE = 36_000.0  # up to this many seconds are stored whole, which saves decoding them again for the index
_MIN_SAMPLE_SECONDS = 300.0


@dataclass(frozen=True)
class Footprint:
    """The disk space that a recipe needs, in bytes.

    Attributes:
        model: The saved model.
        training: The checkpoint and the held-out moments, which are deleted when training ends.
        cache: The cached features for one second of footage in which no picture repeats. They are deleted too.
        index: The index for one second of footage.
    """

    model: float
    training: float
    cache: float
    index: float


def estimate_footprint(recipe: Recipe) -> Footprint:
    """Estimate a recipe's disk space before training, by running its untrained network on one blank moment."""
    inputs, sampler, cpu = recipe.architecture.inputs, recipe.sampler, torch.device("cpu")
    with torch.random.fork_rng(devices=[]):
        network = Network(recipe.architecture).eval()
    stack = np.zeros((inputs.frames + sampler.run - 1, 3, inputs.picture_size, inputs.picture_size), np.uint8)
    window = np.zeros(inputs.window_samples, np.float32)
    picture, sound = extract(network.picture, [stack], cpu), extract(network.sound, [window], cpu)
    with torch.no_grad():
        outputs = network.picture(torch.from_numpy(stack[None])), network.sound(torch.from_numpy(window[None]))
    learned = sum(value.nbytes for value in network.learned_state().values())
    moment = picture.nbytes + sound.nbytes * sampler.sounds_per_moment * sampler.run
    return Footprint(
        model=sum(value.nbytes for value in stored_weights(network).values()),
        training=learned * _CHECKPOINT_COPIES + sampler.held_out_moments * (picture.nbytes + sound.nbytes),
        cache=moment * sampler.moments_per_second if sampler.cached else 0.0,
        index=index_bytes_per_second([output.take([0]) for output in outputs]),
    )


@dataclass(frozen=True)
class DiskBudget:
    """Chooses the footage that `run` stores. The attributes not listed are the options of `run`.

    Attributes:
        folder: The output folder of `run`.
        trunks: The values of --picture-model and --sound-model.
        gpu: Whether training runs on a GPU.
    """

    folder: Path
    recipe: PathLike
    trunks: dict[str, str | None]
    minutes: float | None
    retrain: bool
    gpu: bool
    workers: int | None
    seed: int = 0

    def fit(self, found: Footage) -> Footage:
        """Return the footage to prepare: all of `found`, or a sample of it.

        Raises `SoundsightError` if the disk is too small even for a sample.
        """
        return self._fit(found, self._card_to_keep())

    def _fit(self, found: Footage, card: Card | None) -> Footage:
        """Do the work of `fit`. `card` is that of the model that is kept, or None if one will be trained."""
        stored, trains = _fingerprints(self.folder / "store", "store", found), card is None
        catalogue = Catalogue(self.folder / "store", "store")
        sampled = catalogue.videos() if stored and catalogue.sample else []
        kept_sample = self._sample_to_keep(found, catalogue, sampled, trains)
        to_store = [] if kept_sample else _new_or_changed(found.entries, stored)
        to_index = _new_or_changed(found.entries, self._indexed_by(card, found) if card else {})
        if not (to_store or to_index or trains):
            return kept_sample or found

        new = list({entry.name: entry for entry in to_store + to_index}.values())
        with decoding_pool(self.workers, len(new)) as pool:
            cost = estimate(pool, new, read_sampling(self.recipe))
            length = _estimate_for(cost, new, to_store).duration
            if card and card.training.verdict != "learned" and not kept_sample:
                held = catalogue.videos() if stored else []
                if has_outgrown(card.training, length + sum(row.duration for row in held if row.trainable)):
                    return self._fit(found, None)
            indexing = _estimate_for(cost, new, to_index)
            temporary_bytes = indexing.size * peak_disk_share(to_index, pool.workers)
            # Videos that are stored whole are kept. That costs nothing, and their files may be unreachable one day.
            whole = {entry.name: entry for entry in found.entries if stored.get(entry.name) == entry.fingerprint}
            already_stored = sum(row.duration for row in sampled if row.name in whole) if length else 0
            seconds = self._seconds_to_store(length, already_stored, cost, indexing.duration, temporary_bytes, trains)
            if kept_sample or seconds >= length:
                return kept_sample or found
            drawn = []
            if trains or not any(entry.needs_opening for entry in whole.values()):
                note(
                    f"About {format_duration(length)} of footage is more than training has time or disk for. It gets "
                    f"a sample of {format_duration(seconds)}, spread over all of it; then everything is indexed."
                )
                # Draw from all of the footage, so that the sample does not depend on what an earlier run stored.
                pieces = sample.draw(pool, found.entries, seconds)
                drawn = [piece for piece in pieces if sample.whole_name(piece.name) not in whole]
            else:
                note(f"About {format_duration(length)} of new footage is indexed without being stored.")
        return _as_sample(found, [*whole.values(), *drawn], Sample(minutes=self.minutes))

    def _seconds_to_store(
        self, length: float, already_stored: float, cost: Estimate, to_index: float, temporary: float, trains: bool
    ) -> float:
        """Return how many seconds there is time and disk space to store, and print the space needed.

        Args:
            length: The seconds of footage that the store lacks.
            already_stored: The seconds of the other videos, which an earlier sample holds whole.
            cost: The estimate for decoding the new footage, which gives the store's bytes per second.
            to_index: The seconds of footage that the index lacks.
            temporary: The bytes that indexing needs for a while to decode footage that is not stored.
            trains: Whether this run will train a model.
        """
        wanted = self.minutes * _SAMPLE_PER_MINUTE if self.minutes else math.inf
        if trains:
            recipe = load_recipe(self.recipe, hours=min(length, wanted) / 3600, minutes=self.minutes, gpu=self.gpu)
            sizes = estimate_footprint(recipe.with_trunks(**self.trunks))
        else:  # the kept model may have other trunks than the recipe, which would have to be downloaded
            sizes = Footprint(0, 0, 0, index_bytes_per_second(encode_blanks(load(self.folder / "model", "cpu"), 1)))
        store, cache = cost.size / (cost.duration or 1), sizes.cache * trains

        def needs(seconds: float) -> dict[str, float]:
            return {
                "store": seconds * store,
                "training": min(seconds, wanted) * cache + sizes.training * trains,
                "model and its copy": 2 * sizes.model * trains,
                "index": to_index * sizes.index + (temporary if seconds < length or not length else 0),
                "to spare": MIN_FREE_DISK * trains,
            }

        free, seconds = shutil.disk_usage(self.folder).free, length
        if length and (length + already_stored > max(_ALWAYS_WHOLE, 2 * wanted) or sum(needs(length).values()) > free):
            fitting = (free - sum(needs(0).values())) / max(store + cache, 1)
            seconds = min(length, wanted, max(fitting, _MIN_SAMPLE_SECONDS))
        parts = ", ".join(f"{format_size(size)} {part}" for part, size in needs(seconds).items() if size)
        total = sum(needs(seconds).values())
        if total > free + 1:
            raise SoundsightError(
                f"{self.folder} needs about {format_size(total)} ({parts}) and its disk has {format_size(free)} free. "
                "Make room, use another --out, or give less footage."
            )
        if length or to_index:
            note(f"Disk: up to {format_size(total)} of the {format_size(free)} free ({parts}).")
        return seconds

    def _sample_to_keep(self, found: Footage, catalogue: Catalogue, rows: list[Video], trains: bool) -> Footage | None:
        """Return the store's existing sample, or None if there is none or it must be drawn again.

        Keeping the sample means that adding footage does not invalidate a trained model.
        """
        drawn = catalogue.sample if rows and len(rows) >= catalogue.expected else None
        if drawn is None or self.retrain or (trains and drawn["minutes"] != self.minutes):
            return None
        pieces = sample.earlier_pieces(rows, found.entries)
        if not pieces and not compare(rows, catalogue.root, survey_of(found), catalogue.mounts).out_of_reach:
            return None
        note("Keeping the sample that training has. --retrain draws it again from all the footage.")
        return _as_sample(found, pieces, drawn)

    def _card_to_keep(self) -> Card | None:
        """Return the card of the run's model, unless there is none or the options call for a new one."""
        if self.retrain or not folders.has_header(self.folder / "model", "model"):
            return None
        card, options = read_card(self.folder / "model"), {"minutes": self.minutes, "seed": self.seed, **self.trunks}
        request = make_request(load_recipe(self.recipe), self.recipe, **options)
        is_kept = card.training.verdict == "learned" or not request.differences(card.training.settings["request"])
        return card if is_kept else None

    def _indexed_by(self, card: Card, found: Footage) -> dict[str, str]:
        """Return the fingerprints of the files that the model of `card` has indexed."""
        for index in (current_folder(self.folder / "index"), self.folder / "index" / REBUILDING):
            if not needs_rebuilding(index, card.fingerprint):
                return _fingerprints(index, "index", found)
        return {}


def _fingerprints(folder: Path, kind: folders.Kind, found: Footage) -> dict[str, str]:
    """Return the fingerprint of each file in a store or an index, by the name that it has in `found`."""
    if not folders.has_header(folder, kind):
        return {}
    videos = (catalogue := Catalogue(folder, kind)).videos()
    moved = compare(videos, catalogue.root, survey_of(found), catalogue.mounts).moved
    return {row.name: row.fingerprint for row in videos} | {entry.name: entry.fingerprint for _, entry in moved}


def _new_or_changed(entries: list[Entry], fingerprints: dict[str, str]) -> list[Entry]:
    return [entry for entry in entries if entry.needs_opening and fingerprints.get(entry.name) != entry.fingerprint]


def _estimate_for(cost: Estimate, entries: list[Entry], some: list[Entry]) -> Estimate:
    """Scale `cost`, the estimate for `entries`, down to `some` of them by their size in bytes."""
    share = sum(entry.size for entry in some) / max(sum(entry.size for entry in entries), 1)
    return Estimate(cost.duration * share, cost.seconds * share, cost.size * share)


def _as_sample(found: Footage, pieces: list[Entry], drawn: Sample) -> Footage:
    """Narrow `found` to `pieces`. Files on unplugged drives stay, so that their sampled clips are not deleted."""
    by_name = {entry.name: entry for entry in pieces + [entry for entry in found.entries if entry.unreachable]}
    return replace(found, entries=[by_name[name] for name in sorted(by_name)], sample=drawn, sampled=found.entries)
