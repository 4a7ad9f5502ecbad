"""A step of the `paper` recipe on one GPU, beside a plain loop over the same network and footage."""

import tempfile
import time
from itertools import islice

import torch
from torch.utils.data import DataLoader

import soundsight
from quality import footage_of
from soundsight.data.moments import Moments
from soundsight.data.pool import usable_cores
from soundsight.data.split import split_footage, videos_to_train_on
from soundsight.models.network import EncoderOutput, Network
from soundsight.training.loaders import StoreLoader
from soundsight.training.recipe import load_recipe
from speed_table import timed

_WARM_UP = 12  # steps; from this many on, a run scores its held-out footage equally often


def paper(inputs, batch_size=256, steps=60):
    if not torch.cuda.is_available():
        print("gpu: there is no GPU, so nothing was measured.")
        return
    footage = footage_of("duets", inputs.data, inputs.work)
    store = soundsight.prepare(footage, inputs.work / "duets/paper-store", recipe="paper")
    seconds = (step(store, "cuda", batch_size, steps) for step in (our_step, plain_step))
    yield timed(f"duets (composed), a step of {batch_size} pairs", *seconds)


def our_step(store, device, batch_size, steps):
    """Seconds, as the difference between a long run and a short one, so that setting up does not count."""
    seconds = []
    for length in (1, _WARM_UP, _WARM_UP + steps):  # the first one starts the device
        with tempfile.TemporaryDirectory() as out:
            model = soundsight.train(store, out, recipe="paper", steps=length, batch_size=batch_size, device=device)
            seconds.append(model.card.training.seconds)
    return (seconds[2] - seconds[1]) / steps


def plain_step(store, device, batch_size, steps):
    """Seconds. A DataLoader's workers read, augment and make spectrograms on the CPU, and the rest is float32."""
    recipe, split = load_recipe("paper"), split_footage(videos_to_train_on(store))
    recipe = recipe.model_copy(update={"sampler": recipe.sampler.model_copy(update={"batch_size": batch_size})})
    moments = Moments(store, split, split.train, recipe.sampler.moments_per_second)
    feed = StoreLoader(moments, recipe, Network(recipe.architecture), torch.device("cpu"), seed=0)
    parts = [(step, part) for step in range(_WARM_UP + steps) for part in range(feed.batches_per_step)]
    loader = DataLoader(
        parts,
        batch_size=None,
        collate_fn=lambda place: feed.finish(feed.read(*place)),
        num_workers=usable_cores(),
        multiprocessing_context="fork",
    )
    batches, network = iter(loader), Network(recipe.architecture).to(device)
    optimiser = torch.optim.Adam(network.parameters(), recipe.schedule.learning_rate)
    ends = []
    for _ in range(_WARM_UP + steps):
        optimiser.zero_grad()
        for batch in islice(batches, feed.batches_per_step):
            pictures, sounds, negatives = batch.to(device)
            seen, heard = network.picture.encode(pictures), network.sound.encode(sounds)
            loss = recipe.objective(network.scorer(seen, heard), EncoderOutput(seen.embedding), heard, negatives, 0.0)
            (loss / feed.batches_per_step).backward()
        optimiser.step()
        loss.item()  # waits for the device
        ends.append(time.perf_counter())
    return (ends[-1] - ends[_WARM_UP - 1]) / steps
