"""The figures here are those of the paper, at full width and size."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from soundsight.models.network import EncoderOutput, Network
from soundsight.models.paper.trunks import optical_flow
from soundsight.training.recipe import load_recipe

FRAME = [(64, 112, 112)] * 2 + [(64, 56, 56)] + [(128, 56, 56)] * 2 + [(128, 28, 28)] + [(256, 28, 28)] * 2
FRAME += [(256, 14, 14)] + [(512, 14, 14)] * 2
SOUND = [(64, 128, 100)] * 2 + [(64, 64, 50)] + [(128, 64, 50)] * 2 + [(128, 32, 25)] + [(256, 32, 25)] * 2
SOUND += [(256, 16, 12)] + [(512, 16, 12)] * 2
STACK = [(c, t, h, w) for (c, h, w), t in zip(FRAME, [13, 13, 6, 6, 6, 3, 3, 3, 1, 1, 1], strict=True)]
TWO_LAYERS = [(128,), (128,)]
WEIGHTED = (nn.Conv2d, nn.Conv3d, nn.Linear)


def build(name, **changes):
    return Network(load_recipe("paper", name).architecture.model_copy(update=changes))


def shapes_of(module, run):
    shapes = []
    for layer in module.modules():
        if isinstance(layer, (*WEIGHTED, nn.MaxPool2d, nn.MaxPool3d)):
            layer.register_forward_hook(lambda layer, given, made: shapes.append(tuple(made.shape[1:])))
    return run(), shapes


def convolution_weights(module):
    return sum(layer.weight.numel() for layer in module.modules() if isinstance(layer, WEIGHTED[:2]))


@pytest.mark.parametrize(
    ("name", "given", "picture", "sound", "scorer"),
    [
        ("l3", (1, 3), FRAME, SOUND, [(3, 2)]),
        ("ave", (1, 3), FRAME + TWO_LAYERS, SOUND + TWO_LAYERS, [(3, 2)]),
        ("avol", (1, 3), FRAME + [(14, 14, 128)] * 2, SOUND + TWO_LAYERS, []),
        ("ave-mf", (25, 3), STACK + TWO_LAYERS, SOUND + TWO_LAYERS, [(3, 2)]),
        ("ave-of", (23,), FRAME[:9] + FRAME + TWO_LAYERS, SOUND + TWO_LAYERS, [(3, 2)]),
    ],
)
def test_every_layers_shape(name, given, picture, sound, scorer):
    with torch.device("meta"):
        network = build(name)
        seen, picture_shapes = shapes_of(
            network.picture, lambda: network.picture.encode(torch.empty(2, *given, 224, 224))
        )
        heard, sound_shapes = shapes_of(network.sound, lambda: network.sound.encode(torch.empty(3, 257, 200)))
        scores, scorer_shapes = shapes_of(network.scorer, lambda: network.scorer(seen, heard))
    assert (picture_shapes, sound_shapes, scorer_shapes, scores.shape) == (picture, sound, scorer, (2, 3))
    if name == "avol":
        assert network.scorer.maps(seen, heard).shape == (2, 3, 14, 14)


def test_weight_counts():
    with torch.device("meta"):
        l3, ave, avol, equal = build("l3"), build("ave"), build("avol"), build("l3", as_large_as_ave=True)
    assert convolution_weights(ave.picture) == 4_683_456
    assert convolution_weights(ave.sound) == 4_682_304
    trunks = 4_683_456 + 4_682_304 + 2 * 4 * (64 + 128 + 256 + 512)  # with the batch norms
    two_layers = 513 * 128 + 129 * 128
    totals = [
        sum(parameter.numel() for parameter in network.parameters()) - trunks for network in (l3, ave, avol, equal)
    ]
    assert totals[:3] == [1025 * 128 + 129 * 2, 2 * two_layers + 4, 2 * two_layers + 2]
    assert totals[3] == pytest.approx(totals[1], rel=0.005)


def test_the_picture_trunk_takes_the_papers_multiply_adds():
    convolutions = [layer for layer in build("ave").picture.modules() if isinstance(layer, nn.Conv2d)]
    sides = [112, 112, 56, 56, 28, 28, 14, 14]
    total = sum(layer.weight.numel() * side**2 for layer, side in zip(convolutions, sides, strict=True))
    assert total == pytest.approx(2.57e9, rel=0.005)


def test_the_spectrogram_is_257_by_200_with_a_tone_in_its_bin():
    tone = torch.sin(2 * torch.pi * 3000 * torch.arange(48000) / 48000)
    spectrogram = build("ave", width=1).sound.extract(tone[None])[0]
    assert spectrogram.shape == (257, 200)
    assert spectrogram[:, 100].argmax() == 3000 * 512 // 48000


def test_ave_starts_with_a_small_distance_as_a_match_and_does_not_square_it():
    scorer = build("ave", width=1).scorer
    assert scorer.classes.weight[1] < 0 < scorer.classes.weight[0]
    same, near, far = scorer(EncoderOutput(torch.zeros(1, 1)), EncoderOutput(torch.tensor([[0.0], [1], [2]])))[
        0
    ].tolist()
    assert same > near > 0 > far
    assert same - near == pytest.approx(near - far)


def test_only_ave_normalises_and_avol_scores_its_maximum():
    pictures, sounds = torch.rand(2, 1, 3, 32, 32) * 255, torch.randn(2, 48000)
    ave, avol = build("ave", width=2), build("avol", width=2)
    for code in (ave.picture(pictures), ave.sound(sounds)):
        torch.testing.assert_close(code.embedding.norm(dim=1), torch.ones(2))
    seen, heard = avol.picture(pictures), avol.sound(sounds)
    assert (heard.embedding.norm(dim=1) - 1).abs().min() > 0.01
    torch.testing.assert_close(avol.scorer(seen, heard), avol.scorer.maps(seen, heard).amax((2, 3)))


def test_l3_is_a_layer_on_joined_features():
    scorer, seen, heard = build("l3", width=1).scorer, torch.rand(4, 8), torch.rand(4, 8)
    expected = scorer.classes(scorer.joined(torch.cat([seen, heard], 1)).relu()).softmax(1)[:, 1]
    torch.testing.assert_close(scorer(EncoderOutput(seen), EncoderOutput(heard)).diagonal().sigmoid(), expected)


@pytest.mark.parametrize("method", ["tv-l1", "dis"])
def test_flow_finds_a_known_motion(method):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 2, mode="wrap") * 300 + 128
    frames = np.stack([np.roll(texture, (-step, 2 * step), (0, 1)) for step in range(3)]).clip(0, 255)
    flow = optical_flow(torch.tensor(frames).float()[None, :, None].expand(1, 3, 3, 64, 64), method)
    assert flow[0].flatten(1).median(1).values.tolist() == pytest.approx([2, -1, 2, -1], abs=0.15)


def test_the_schedule_cuts_six_percent_every_sixteen_epochs():
    recipe = load_recipe("paper")
    rates = [recipe.schedule.rate(0.0, epoch) for epoch in (0, 15.9, 16, 32)]
    assert rates == pytest.approx([1e-4, 1e-4, 0.94e-4, 0.94**2 * 1e-4])
    assert (recipe.sampler.batch_size, recipe.schedule.optimiser, recipe.schedule.weight_decay) == (2048, "adam", 1e-5)
