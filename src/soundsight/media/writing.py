"""Encodes images, sound and arrays as files or bytes.

Every file gets a tag that says that soundsight made it, and only files with that tag are ever overwritten.
"""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import av
import numpy as np
from av.container import OutputContainer
from PIL import Image, PngImagePlugin

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike, atomic
from soundsight.media.containers import file_url, open_container, read_head
from soundsight.media.errors import MediaError
from soundsight.media.images import image_formats, open_image
from soundsight.media.mono import audio_frame, to_mono
from soundsight.media.types import SAMPLE_RATE, Pixels, Samples

TAG = "Made by soundsight"
_MP3_BIT_RATE = 64_000


def refuse_foreign_file(path: PathLike) -> None:
    """Raise `SoundsightError` if `path` exists and soundsight did not make it."""
    if os.path.lexists(path) and _tag_of(Path(path)) != TAG:
        raise SoundsightError(f"{path} exists and soundsight did not make it. Move it away, or use another --out.")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds.

    Raises:
        SoundsightError: `path` is a file that soundsight did not make, or cannot be written.
    """
    refuse_foreign_file(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as partial:
            yield partial
    except OSError as error:
        raise SoundsightError(f"Cannot write {path}: {error.strerror}. Make room, or use another --out.") from None


def write_png(path: PathLike, pixels: Pixels) -> None:
    """Write RGB `pixels` of shape (height, width, 3) as a PNG file."""
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Software", TAG)
    with new_file(Path(path)) as partial:
        Image.fromarray(pixels).save(partial, "PNG", pnginfo=tags)


def write_wav(path: PathLike, samples: Samples, sample_rate: int) -> None:
    """Write samples as a 16-bit mono WAV file."""
    write_wav_blocks(path, [to_mono(samples, sample_rate, sample_rate)], sample_rate, "mono")


def write_wav_blocks(path: PathLike, blocks: Iterable[Samples], sample_rate: int, layout: str) -> None:
    """Write consecutive blocks of shape (channels, n) as a 16-bit WAV file with that channel `layout`."""
    with new_file(Path(path)) as partial, av.open(file_url(partial), "w", format="wav") as container:
        container.metadata["comment"] = TAG
        _encode_sound(container, "pcm_s16le", blocks, sample_rate, layout)


def write_arrays(path: Path, **arrays: object) -> None:
    """Write named arrays as a NumPy .npz file."""
    with new_file(path) as partial, ZipFile(partial, "w") as archive:
        archive.comment = TAG.encode()
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.asarray(values), allow_pickle=False)


def encode_mp3(samples: Samples, sample_rate: int) -> bytes:
    """Return samples as the bytes of a mono MP3 file."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp3") as container:
        _encode_sound(
            container, "mp3", [to_mono(samples, sample_rate, SAMPLE_RATE)], SAMPLE_RATE, "mono", _MP3_BIT_RATE
        )
    return buffer.getvalue()


def encode_jpeg(pixels: Pixels, quality: int = 85) -> bytes:
    """Return RGB `pixels` of shape (height, width, 3) as the bytes of a JPEG file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def decode_jpeg(data: bytes) -> Pixels:
    """Decode the bytes of a JPEG file to RGB of shape (height, width, 3)."""
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _encode_sound(
    container: OutputContainer, codec: str, blocks: Iterable[Samples], rate: int, layout: str, bit_rate: int = 0
) -> None:
    stream = container.add_stream(codec, rate, layout=layout, bit_rate=bit_rate)
    assert isinstance(stream, av.AudioStream)
    container.start_encoding()
    position = 0
    for samples in blocks:
        if samples.size:
            frame = audio_frame(samples.clip(-1, 1), rate, layout)
            frame.pts, position = position, position + frame.samples
            container.mux(stream.encode(frame))
    container.mux(stream.encode(None))


def _parquet_tag(path: Path) -> str | None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            return (pq.read_schema(file).metadata or {}).get(b"comment", b"").decode(errors="replace")
    except (OSError, pa.ArrowException):
        return None


def _tag_of(path: Path) -> str | None:
    try:
        head = read_head(path)
        if head.startswith(b"PK"):
            with ZipFile(path) as archive:
                return archive.comment.decode(errors="replace")
        if head.startswith(b"PAR1"):
            return _parquet_tag(path)
        if image_formats(head):
            with open_image(path) as image:
                return image.info.get("Software")
        with open_container(path) as container:
            return container.metadata.get("comment")
    except (MediaError, BadZipFile):
        return None
