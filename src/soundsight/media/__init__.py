"""Reading and writing video, sound and image files.

`read` opens a `Clip` for random access, and `Decoder` streams a whole recording. Both give times on the clip's clock:
seconds from the first frame, or from the first sample if there is no picture.
"""

from soundsight.media.clip import Clip as Clip
from soundsight.media.clip import read as read
from soundsight.media.decoder import Decoder as Decoder
from soundsight.media.errors import MediaError as MediaError
from soundsight.media.images import load_image as load_image
from soundsight.media.mono import to_mono as to_mono
from soundsight.media.probing import probe as probe
from soundsight.media.source import Source as Source
from soundsight.media.source import find_sidecar as find_sidecar
from soundsight.media.types import SAMPLE_RATE as SAMPLE_RATE
from soundsight.media.types import Frame as Frame
from soundsight.media.types import Sound as Sound
from soundsight.media.video_writer import VideoWriter as VideoWriter
from soundsight.media.writing import decode_jpeg as decode_jpeg
from soundsight.media.writing import encode_jpeg as encode_jpeg
from soundsight.media.writing import encode_mp3 as encode_mp3
from soundsight.media.writing import refuse_foreign_file as refuse_foreign_file
from soundsight.media.writing import write_png as write_png
from soundsight.media.writing import write_wav as write_wav
