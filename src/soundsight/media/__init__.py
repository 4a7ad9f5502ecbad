"""Files to frames and samples on one clock, and back."""

from soundsight.media.clip import Clip, read
from soundsight.media.decoder import Decoder
from soundsight.media.errors import MediaError
from soundsight.media.images import load_image
from soundsight.media.mono import to_mono
from soundsight.media.probing import probe
from soundsight.media.source import Source, find_sidecar
from soundsight.media.types import SAMPLE_RATE, Frame, Sound
from soundsight.media.video_writer import VideoWriter
from soundsight.media.writing import decode_jpeg, encode_jpeg, encode_mp3, refuse_foreign_file, write_png, write_wav

__all__ = [
    "SAMPLE_RATE",
    "Clip",
    "Decoder",
    "Frame",
    "MediaError",
    "Sound",
    "Source",
    "VideoWriter",
    "decode_jpeg",
    "encode_jpeg",
    "encode_mp3",
    "find_sidecar",
    "load_image",
    "probe",
    "read",
    "refuse_foreign_file",
    "to_mono",
    "write_png",
    "write_wav",
]
