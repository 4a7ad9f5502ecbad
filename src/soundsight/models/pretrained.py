"""The `pretrained` architecture: frozen trunks, what they know in general, and what is learned from the footage.

An embedding has up to three parts, side by side in its 128 dimensions:

- The general part takes a sound's tags to the picture through the text tower (see `general.py`). It needs no footage.
- The linear part is a canonical correlation between the two trunks' features, fitted in closed form. It does best on a
  little varied footage.
- The heads are small networks that the training loop fits. They do best where the same things recur.

Held-out footage decides the share of the two learned parts against the general one.
"""

import math
from collections.abc import Iterable
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from soundsight.errors import SoundsightError
from soundsight.models import general, trunks
from soundsight.models.devices import full_precision
from soundsight.models.heads import (
    LinearMap,
    MapScorer,
    PictureHead,
    ProjectionArchitecture,
    SoundHead,
    Standardise,
    fit_correlation,
)
from soundsight.models.network import EMBEDDING_SIZE, Encoder, EncoderOutput, Network, Scorer
from soundsight.models.trunks.base import TrunkSpec
from soundsight.models.trunks.dinov2 import Dinov2

_Part = tuple[Tensor | None, Tensor | None]  # one part's embedding and cells, or None if the model lacks it

_AFFINITY_TEMPERATURE = 0.15
# The share of the whole picture's embedding in each of its cells, which steadies the map.
_WHOLE_IN_GENERAL, _WHOLE_IN_LINEAR = 1 / 3, 0.2


class Pretrained(ProjectionArchitecture):
    """The settings of a network that has a frozen, published trunk in each encoder.

    The defaults describe a model of format version 1, which has heads alone. The recipe adds the rest.
    """

    kind: Literal["pretrained"]
    picture_trunk: TrunkSpec  # what --picture-model replaces
    sound_trunk: TrunkSpec  # what --sound-model replaces
    # A DINOv2 that outlines objects for a picture trunk with a text tower, whose own patches know what but not where.
    shape_trunk: TrunkSpec | None = None
    general_size: int = Field(default=0, ge=0)  # dimensions; there are none without both tags and a text tower
    linear_size: int = Field(default=0, ge=0)  # dimensions; the heads get those that are left
    linear_share: float = Field(default=0.6, ge=0, lt=1)  # of the linear part within the two learned ones
    whole_weight: float = Field(default=0.0, ge=0)  # in a score, of the embeddings' cosine beside the pooled map
    # How much a cell counts by the attention that the trunk pays it. On little footage a room predicts its sounds as
    # well as the things in it do, and without this the map highlights the walls.
    objectness: float = Field(default=0.0, ge=0, le=1)
    # How much less a cell counts at the middle of an edge than at the centre, where a camera is usually pointed.
    centre_bias: float = Field(default=0.0, ge=0, le=0.5)
    # What a cell's weight adds to the heatmap. Without it, the peak for an unfamiliar sound falls on empty background.
    map_prior: float = Field(default=0.0, ge=0)

    @model_validator(mode="after")
    def _leaves_room_for_heads(self) -> Self:
        if self.head_size < 1:
            raise ValueError(f"general_size and linear_size must add up to less than {EMBEDDING_SIZE}")
        return self

    @property
    def head_size(self) -> int:
        """The dimensions of an embedding that the heads give."""
        return EMBEDDING_SIZE - self.general_size - self.linear_size

    @property
    def has_general_part(self) -> bool:
        """Whether the sound trunk's tags reach the picture without training."""
        return self.general_size > 0

    @property
    def tag_names(self) -> tuple[str, ...]:
        """The names of the sound trunk's tags, if there is a general part to use them."""
        return trunks.tag_names(self.sound_trunk) if self.has_general_part else ()

    @property
    def text_trunk(self) -> TrunkSpec | None:
        """The picture trunk, if it has a text tower."""
        return self.picture_trunk if trunks.has_text(self.picture_trunk) else None

    def with_trunks(self, picture_model: str | None = None, sound_model: str | None = None) -> Self:
        """Read the trunks' configs, and drop the parts that these trunks cannot serve.

        The picture size becomes the picture trunk's own, unless the recipe sets one.
        """
        picture = TrunkSpec(source=picture_model) if picture_model else self.picture_trunk
        sound = TrunkSpec(source=sound_model) if sound_model else self.sound_trunk
        # The sound trunk is small, so a mistake in its name should not wait for the large download.
        sound, picture = trunks.resolve(sound, trunks.SOUND_TRUNKS), trunks.resolve(picture, trunks.PICTURE_TRUNKS)
        has_text, shape, inputs = trunks.has_text(picture), None, self.inputs
        if has_text and self.shape_trunk:
            shape = trunks.resolve(self.shape_trunk, trunks.PICTURE_TRUNKS)
            if shape.kind != Dinov2.kind:
                raise SoundsightError(f"The shape trunk {shape.source} is not a DINOv2. Give one that is.")
        if "picture_size" not in inputs.model_fields_set:
            inputs = inputs.model_copy(update={"picture_size": picture.config["picture_size"]})
        size = min(self.general_size, len(trunks.tag_names(sound))) if has_text else 0
        chosen = {"picture_trunk": picture, "sound_trunk": sound, "shape_trunk": shape}
        return self.model_copy(update={"inputs": inputs, "general_size": size, **chosen})

    def picture_encoder(self) -> Encoder:
        """Build the picture trunks and the parts on top of them. The trunks' weights are loaded separately."""
        return PretrainedPictureEncoder(self)

    def sound_encoder(self) -> Encoder:
        """Build the sound trunk and the parts on top of it. The trunk's weights are loaded separately."""
        return _PretrainedSoundEncoder(self)

    def scorer(self) -> Scorer:
        """Build the scorer, which has no weights."""
        return MapScorer(self.pooling, self.whole_weight, self.map_prior)

    def add_general_knowledge(self, network: Network, device: torch.device) -> None:
        """Fill in the text vectors, and the bridge from the tags to the picture."""
        picture, sound = _encoders(network)
        if picture.vocabulary:
            names = self.tag_names
            picture.vocabulary.fill(self.picture_trunk, names, device)
            if picture.general and sound.general:
                general.build_bridge(picture.vocabulary, names, picture.general, sound.general)

    @torch.no_grad()
    def fit_closed_form(self, network: Network, batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Fit the linear part, and the footage's means for the general part."""
        picture, sound = _encoders(network)
        if not (picture.linear or picture.general):
            return
        columns = [
            (picture.views(pictures), sounds[:, : sound.trunk.width], sound.tags(sounds), files)
            for pictures, sounds, files in batches
        ]
        views, features, tags, files = (torch.cat(column) for column in zip(*columns, strict=True))
        if picture.linear and sound.linear:
            fit_correlation(
                picture.linear,
                views.split(picture.view_widths, 1),
                sound.linear,
                sound.standardise(features).tanh(),
                files,
            )
        if picture.general and sound.general:
            videos = len(files.unique())
            picture.general.set_mean(views[:, : picture.trunk.width], videos)
            sound.general.set_mean(general.bridge_tags(tags, sound.general), videos)

    def set_learned_share(self, network: Network, share: float, is_fitted: bool = True) -> None:
        """Weigh the parts. Unless `is_fitted`, the general part also forgets the footage's means."""
        for encoder in _encoders(network):
            if encoder.general:
                encoder.learned_share.fill_(share)
                encoder.general.footage_mean.mul_(is_fitted)


class _PartsEncoder(Encoder):
    """What the two encoders share: up to three parts, and how they are joined into one output."""

    def __init__(self, spec: Pretrained) -> None:
        super().__init__()
        self.spec = spec
        if spec.has_general_part:
            self.learned_share = nn.Buffer(torch.ones(()))

    def _join(self, by_general: Tensor | None, by_linear: Tensor | None, by_heads: Tensor) -> Tensor:
        """Put the parts side by side, scaled so that each one's share of a dot product is its weight."""
        linear_share = 0 if by_linear is None else self.spec.linear_share
        parts = [by_heads.float() * math.sqrt(1 - linear_share)]
        learned = torch.cat(parts if by_linear is None else [by_linear * math.sqrt(linear_share), *parts], -1)
        if by_general is None:
            return learned
        return torch.cat([by_general * (1 - self.learned_share).sqrt(), learned * self.learned_share.sqrt()], -1)


class PretrainedPictureEncoder(_PartsEncoder):
    """The picture trunks with their parts.

    Its extracted form is (batch, 1 + cells, channels + 1). The first row holds the unit summary. Each other row holds a
    cell's features from the picture trunk, then those from the shape trunk, and last the cell's weight.
    """

    def __init__(self, spec: Pretrained) -> None:
        super().__init__(spec)
        self.trunk = trunks.build(spec.picture_trunk, trunks.PICTURE_TRUNKS, spec.inputs)
        self.shape_trunk = spec.shape_trunk and trunks.build(spec.shape_trunk, [Dinov2], spec.inputs)
        width = self.trunk.width
        self.view_widths = [width, width, *([self.shape_trunk.width] if self.shape_trunk else [])]
        channels = sum(self.view_widths[1:])
        self.standardise = Standardise(channels)
        self.head = PictureHead(channels, spec.picture_head, spec.head_size)
        self.vocabulary = general.Vocabulary(width, len(spec.tag_names)) if spec.text_trunk else None
        self.general = general.Projection(width, spec.general_size, width) if spec.has_general_part else None
        self.linear = LinearMap(width + channels, spec.linear_size) if spec.linear_size else None

    def extract(self, raw: Tensor) -> Tensor:
        """Keep every other row and column of the grid. The parts see each cell alone, so these teach them enough."""
        summary, grid = self._run_trunks(raw[:, 0])
        return _pack(summary, grid[:, ::2, ::2])

    def adapt(self, extracted: Tensor) -> None:
        """Take the mean and the spread of each channel."""
        self.standardise.fit(extracted[:, 1:, :-1])

    def encode(self, extracted: Tensor) -> EncoderOutput:
        """Return the cells as one column. In training mode only the heads are run, since only they have gradients."""
        summary, features, weights = self._unpack(extracted)
        heads = self.head(self.standardise(features), weights)
        if self.training:
            return heads
        assert heads.cells is not None
        with full_precision(extracted):
            by_general: _Part = None, None
            by_linear: _Part = None, None
            if self.general:
                embedding = F.normalize((summary - self.general.footage_mean) @ self.general.matrix)
                cells = features[..., : self.trunk.width] @ self.general.matrix
                by_general = embedding, _weighted_cells(cells, embedding, _WHOLE_IN_GENERAL, weights)
            if self.linear:
                embedding = F.normalize(self.linear(self.views(extracted)))
                cells = self.linear(features, first=self.trunk.width)
                by_linear = embedding, _weighted_cells(cells, embedding, _WHOLE_IN_LINEAR, weights)
            embedding, cells = map(self._join, by_general, by_linear, (heads.embedding, heads.cells))
        return EncoderOutput(F.normalize(embedding), cells=cells)

    def forward(self, raw: Tensor, for_text: bool = False) -> EncoderOutput:
        """Encode pictures on the whole grid. With `for_text`, the output is in the space of the text tower."""
        pixels, side = raw[:, 0], self.spec.inputs.picture_size
        # A trunk that was trained on captions knows squares of one size, so a panorama is taken a square at a time.
        rows = [row.split(side, 3) for row in pixels.split(side, 2)] if self.vocabulary else [(pixels,)]
        outputs = [[self._encode_square(square, for_text) for square in row] for row in rows]
        embedding, summary = (torch.stack([one[field] for row in outputs for one in row]).mean(0) for field in (0, 1))
        cells = torch.cat([torch.cat([one[2] for one in row], 2) for row in outputs], 1)
        return EncoderOutput(F.normalize(embedding), summary, cells)

    def views(self, extracted: Tensor) -> Tensor:
        """Return what the linear part sees of each picture: its summary, then the weighted mean of its cells."""
        summary, features, weights = self._unpack(extracted)
        return torch.cat([summary, (features * weights).sum((1, 2)) / weights.sum((1, 2)).clamp(min=1e-6)], 1)

    def _encode_square(self, pixels: Tensor, for_text: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the embedding, the trunk's summary and the (batch, rows, columns, size) cells."""
        summary, grid = self._run_trunks(pixels)
        if for_text:
            embedding = F.normalize(summary)
            cells = _weighted_cells(grid[..., : self.trunk.width], embedding, _WHOLE_IN_GENERAL, grid[..., -1:])
            return embedding, summary, cells
        output = self.encode(_pack(summary, grid))
        assert output.cells is not None
        return output.embedding, summary, output.cells[:, :, 0].unflatten(1, grid.shape[1:3])

    def _run_trunks(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summary, and the grid (batch, rows, columns, channels + 1) with each cell's weight last."""
        summary, grid, attention = self.trunk(pixels)
        if self.shape_trunk:
            size = [side * self.shape_trunk.settings.patch_size for side in grid.shape[2:]]
            _, shapes, attention = self.shape_trunk(
                F.interpolate(pixels.float(), size, mode="bilinear", antialias=True)
            )
        with full_precision(pixels):
            grid = F.normalize(grid.float()) if self.vocabulary else grid.float()
            parts = (
                [_smooth_within_objects(grid, shapes.float()), _blur(shapes.float())]
                if self.shape_trunk
                else [_blur(grid)]
            )
            weights = self._cell_weights(parts[0], attention)
        return summary.float(), torch.cat([*parts, weights], 1).permute(0, 2, 3, 1)

    def _cell_weights(self, grid: Tensor, attention: Tensor | None) -> Tensor:
        """Return (batch, 1, rows, columns) in 0..1: how likely each cell is to make any sound at all."""
        down, across = (torch.linspace(-1, 1, side, device=grid.device).square() for side in grid.shape[2:])
        weights = (1 - self.spec.centre_bias * (down[:, None] + across)).expand_as(grid[:, :1])
        if attention is not None:
            attention = _blur(attention.float().sqrt().mean(1, keepdim=True))  # the root softens each head's peak
            weights = weights * (1 - self.spec.objectness * (1 - attention / attention.amax((2, 3), keepdim=True)))
        return weights * self.vocabulary.thingness(grid.movedim(1, -1)).movedim(-1, 1) if self.vocabulary else weights

    def _unpack(self, extracted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the summary, the (batch, cells, 1, channels) features and the (batch, cells, 1, 1) weights."""
        return extracted[:, 0, : self.trunk.width], extracted[:, 1:, None, :-1], extracted[:, 1:, None, -1:]


class _PretrainedSoundEncoder(_PartsEncoder):
    """The sound trunk with its parts. Its extracted form is the trunk's features, then any tags and the level."""

    def __init__(self, spec: Pretrained) -> None:
        super().__init__(spec)
        self.trunk = trunks.build(spec.sound_trunk, trunks.SOUND_TRUNKS, spec.inputs)
        self.standardise = Standardise(self.trunk.width)
        self.head = SoundHead(self.trunk.width, spec.sound_head, spec.head_size)
        tag_count, size = len(spec.tag_names), spec.general_size
        self.general = general.Projection(tag_count, size, size) if spec.has_general_part else None
        self.linear = LinearMap(self.trunk.width, spec.linear_size) if spec.linear_size else None

    def extract(self, raw: Tensor) -> Tensor:
        features, tags = self.trunk(raw)
        # Most tags are far too faint for the cache's float16, and their square roots are not.
        return (
            torch.cat([features.float(), tags.float().sqrt(), general.loudness(raw)], 1) if self.general else features
        )

    def adapt(self, extracted: Tensor) -> None:
        self.standardise.fit(extracted[:, : self.trunk.width])

    def encode(self, extracted: Tensor) -> EncoderOutput:
        standard, tags = self.standardise(extracted[:, : self.trunk.width]), self.tags(extracted)
        features = (
            general.tag_features(tags, extracted[:, -1:].float())
            if self.general
            else standard[:, -self.trunk.summary_width :]
        )
        heads = self.head(standard).embedding
        if self.training:
            return EncoderOutput(heads, features)
        with full_precision(extracted):
            by_general = by_linear = None
            if self.general:
                by_general = F.normalize(general.bridge_tags(tags, self.general) - self.general.footage_mean)
            if self.linear:
                # Bounded, since a few extreme channels would otherwise decide a linear map of a new sound.
                by_linear = F.normalize(self.linear(standard.float().tanh()))
            return EncoderOutput(F.normalize(self._join(by_general, by_linear, heads)), features)

    def tags(self, extracted: Tensor) -> Tensor:
        """Return the tags' probabilities, (batch, tags). There are none without a general part."""
        return extracted[:, self.trunk.width : -1].float().square()


def _encoders(network: Network) -> tuple[PretrainedPictureEncoder, _PretrainedSoundEncoder]:
    assert isinstance(network.picture, PretrainedPictureEncoder) and isinstance(network.sound, _PretrainedSoundEncoder)
    return network.picture, network.sound


def _pack(summary: Tensor, grid: Tensor) -> Tensor:
    """Put a summary and a (batch, rows, columns, channels + 1) grid in the picture encoder's extracted form."""
    first = F.pad(F.normalize(summary), (0, grid.shape[-1] - summary.shape[-1]))
    return torch.cat([first[:, None], grid.flatten(1, 2)], 1)


def _blur(grid: Tensor) -> Tensor:
    """Take the speckle of single patches out of (batch, channels, rows, columns). Two 2x2 means make a 3x3 blur."""
    return F.avg_pool2d(F.avg_pool2d(F.pad(grid, (1, 1, 1, 1), mode="replicate"), 2, 1), 2, 1)


def _smooth_within_objects(grid: Tensor, shapes: Tensor) -> Tensor:
    """Average each cell of `grid` with the cells that look like it in `shapes`. Channels come first in both."""
    patches = F.normalize(shapes - shapes.mean((2, 3), keepdim=True)).flatten(2)
    affinities = (patches.mT @ patches / _AFFINITY_TEMPERATURE).softmax(-1)
    return (grid.flatten(2) @ affinities.mT).unflatten(2, grid.shape[2:])


def _weighted_cells(cells: Tensor, embedding: Tensor, whole: float, weights: Tensor) -> Tensor:
    """Scale (batch, rows, columns, size) cells to a mean length of 1, mix in the embedding, and weigh them."""
    scaled = cells / cells.norm(dim=-1, keepdim=True).mean((1, 2), keepdim=True).clamp(min=1e-9)
    return ((1 - whole) * scaled + whole * embedding[:, None, None]) * weights
