"""What a recipe writes to disk, worked out before there is a model."""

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
from soundsight.data.visits import share_at_once
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models.network import Network
from soundsight.models.saved import read_card
from soundsight.progress import note, spell_duration, spell_size
from soundsight.search.embedding import bytes_of_a_second
from soundsight.training.cache import DISK_TO_SPARE, extract
from soundsight.training.recipe import Recipe, load_recipe
from soundsight.training.recipe_files import read_sampling

_CHECKPOINT_COPIES = 8  # the latest, the best and two of the optimiser's; twice, while one file replaces the other


_SAMPLE_PER_MINUTE = 3600.0  # seconds of footage for a minute of training
_ALWAYS_WHOLE = 36_000.0  # a whole store spares the index its decoding, so this much is kept even if it is not all used
_LEAST_SAMPLE = 300.0


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    model: float
    training: float  # the checkpoint and the held-out moments, which go when training ends
    cache: float  # for a second of footage, if no picture repeats; it goes too
    index: float  # for a second of footage


def footprint_of(recipe: Recipe) -> Footprint:
    """From an untrained network's view of one blank moment."""
    inputs, sampler, cpu = recipe.architecture.inputs, recipe.sampler, torch.device("cpu")
    with torch.random.fork_rng(devices=[]):
        network = Network(recipe.architecture).eval()
    stack = np.zeros((inputs.frames + sampler.run - 1, 3, inputs.picture_size, inputs.picture_size), np.uint8)
    window = np.zeros(inputs.window_samples, np.float32)
    picture, sound = extract(network.picture, [stack], cpu), extract(network.sound, [window], cpu)
    with torch.no_grad():
        codes = network.picture(torch.from_numpy(stack[None])), network.sound(torch.from_numpy(window[None]))
    learned = sum(value.nbytes for value in network.learned_state().values())
    moment = picture.nbytes + sound.nbytes * sampler.sounds_per_moment * sampler.run
    return Footprint(
        model=sum(value.nbytes for value in network.state_dict().values()),
        training=learned * _CHECKPOINT_COPIES + sampler.held_out_moments * (picture.nbytes + sound.nbytes),
        cache=moment * sampler.moments_per_second if sampler.cached else 0.0,
        index=bytes_of_a_second([code.take([0]) for code in codes]),
    )


@dataclass(frozen=True)
class DiskBudget:
    folder: Path  # the output of `run`
    recipe: PathLike
    trunks: dict[str, str | None]  # --picture-model and --sound-model
    minutes: float | None
    retrain: bool
    gpu: bool
    workers: int | None

    def fit(self, found: Footage) -> Footage:
        """What to prepare: all that was found, or a sample. Raises if the disk is too small for either."""
        stored, indexed = self._fingerprints("store"), self._fingerprints("index")
        trains = self.retrain or not self._has_learned()
        catalogue = Catalogue(self.folder / "store", "store")
        sampled = catalogue.videos() if stored and catalogue.sample else []
        standing = self._standing_sample(found, catalogue, sampled, trains)
        to_store = [] if standing else _lacking(found.entries, stored)
        to_index = _lacking(found.entries, indexed)
        if not (to_store or to_index or trains):
            return standing or found

        new = list({entry.name: entry for entry in to_store + to_index}.values())
        with decoding_pool(self.workers, len(new)) as pool:
            cost = estimate(pool, new, read_sampling(self.recipe))
            length = _share(cost, new, to_store).duration
            waiting = _share(cost, new, to_index).size * share_at_once(to_index, pool.workers)
            # What the store has whole, it keeps. That costs nothing, and the footage may be out of reach one day.
            whole = {entry.name: entry for entry in found.entries if stored.get(entry.name) == entry.fingerprint}
            taken = sum(row.duration for row in sampled if row.name in whole) if length else 0
            seconds = self._seconds_to_store(length, taken, cost, _share(cost, new, to_index).duration, waiting, trains)
            if standing or seconds >= length:
                return standing or found
            drawn = []
            if trains or not any(entry.needs_opening for entry in whole.values()):
                note(
                    f"About {spell_duration(length)} of footage is more than training has time or disk for. It gets "
                    f"a sample of {spell_duration(seconds)}, spread over all of it; then everything is indexed."
                )
                # From all of the footage, so that the draw does not depend on what an earlier one has stored.
                pieces = sample.draw(pool, found.entries, seconds)
                drawn = [piece for piece in pieces if sample.whole_name(piece.name) not in whole]
            else:
                note(f"About {spell_duration(length)} of new footage is indexed without being stored.")
        return _only(found, [*whole.values(), *drawn], Sample(minutes=self.minutes))

    def _seconds_to_store(
        self, length: float, taken: float, cost: Estimate, to_index: float, waiting: float, trains: bool
    ) -> float:
        """All of `length`, or as much as there is time and disk for. Says what the run needs of the disk.

        `taken` is the rest of the footage, which an earlier sample holds whole.
        """
        wanted = self.minutes * _SAMPLE_PER_MINUTE if self.minutes else math.inf
        hours = min(length, wanted) / 3600
        recipe = load_recipe(self.recipe, hours=hours, minutes=self.minutes, gpu=self.gpu)
        sizes = footprint_of(recipe.with_trunks(**self.trunks))
        store, cache = cost.size / (cost.duration or 1), sizes.cache * trains

        def needs(seconds: float) -> dict[str, float]:
            return {
                "store": seconds * store,
                "training": min(seconds, wanted) * cache + sizes.training * trains,
                "model and its copy": 2 * sizes.model * trains,
                "index": to_index * sizes.index + (waiting if seconds < length or not length else 0),
                "to spare": DISK_TO_SPARE * trains,
            }

        free, seconds = shutil.disk_usage(self.folder).free, length
        if length and (length + taken > max(_ALWAYS_WHOLE, 2 * wanted) or sum(needs(length).values()) > free):
            fitting = (free - sum(needs(0).values())) / max(store + cache, 1)
            seconds = min(length, wanted, max(fitting, _LEAST_SAMPLE))
        parts = ", ".join(f"{spell_size(size)} {part}" for part, size in needs(seconds).items() if size)
        total = sum(needs(seconds).values())
        if total > free + 1:
            raise SoundsightError(
                f"{self.folder} needs about {spell_size(total)} ({parts}) and its disk has {spell_size(free)} free. "
                "Make room, use another --out, or give less footage."
            )
        if length or to_index:
            note(f"Disk: up to {spell_size(total)} of the {spell_size(free)} free ({parts}).")
        return seconds

    def _standing_sample(self, found: Footage, catalogue: Catalogue, rows: list[Video], trains: bool) -> Footage | None:
        """The store's sample, unless it is to be drawn again. Added footage must not unsettle a model."""
        drawn = catalogue.sample if rows and len(rows) >= catalogue.expected else None
        if drawn is None or self.retrain or (trains and drawn["minutes"] != self.minutes):
            return None
        pieces = sample.earlier_pieces(rows, found.entries)
        if not pieces and not compare(rows, survey_of(found), catalogue.mounts).out_of_reach:
            return None
        note("Keeping the sample that training has. --retrain draws it again from all the footage.")
        return _only(found, pieces, drawn)

    def _fingerprints(self, kind: folders.Kind) -> dict[str, str]:
        part = self.folder / kind
        return Catalogue(part, kind).column("fingerprint") if folders.has_header(part, kind) else {}

    def _has_learned(self) -> bool:
        model = self.folder / "model"
        return folders.has_header(model, "model") and read_card(model).training.verdict == "learned"


def _lacking(entries: list[Entry], fingerprints: dict[str, str]) -> list[Entry]:
    return [entry for entry in entries if entry.needs_opening and fingerprints.get(entry.name) != entry.fingerprint]


def _share(cost: Estimate, entries: list[Entry], some: list[Entry]) -> Estimate:
    share = sum(entry.size for entry in some) / max(sum(entry.size for entry in entries), 1)
    return Estimate(cost.duration * share, cost.seconds * share, cost.size * share)


def _only(found: Footage, pieces: list[Entry], drawn: Sample) -> Footage:
    """With whatever cannot be reached, so that its pieces are not taken to be gone."""
    by_name = {entry.name: entry for entry in pieces + [entry for entry in found.entries if entry.unreachable]}
    return replace(found, entries=[by_name[name] for name in sorted(by_name)], sample=drawn, sampled=found.entries)
