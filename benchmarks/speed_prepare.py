"""`prepare` beside the ffmpeg command, by the CPU seconds of each one's processes."""

import tempfile

from speed_inputs import FFMPEG
from speed_search import SOUNDSIGHT, cpu_time, timed_run
from speed_table import timed

_PICTURES = "fps=1,scale='if(gt(iw,ih),-2,256)':'if(gt(iw,ih),256,-2)'"


def originals(inputs):
    yield _beside_ffmpeg(*inputs.originals())


def long(inputs):
    yield _beside_ffmpeg(*inputs.long())


def tiny(inputs):
    yield _beside_ffmpeg(*inputs.tiny())


def _beside_ffmpeg(footage, words):
    with tempfile.TemporaryDirectory() as out:
        ours = timed_run((*SOUNDSIGHT, "prepare", footage, "--out", f"{out}/store", "--workers", 1), cpu_time)[0]
        writing = ("-threads", 1, "-vf", _PICTURES, f"{out}/%d.jpg", "-ac", 1, "-ar", 48000, f"{out}/sound.wav")
        commands = ((*FFMPEG, "-filter_threads", 1, "-threads", 1, "-i", path, *writing) for path in footage.iterdir())
        theirs = sum(timed_run(command, cpu_time)[0] for command in commands)
    return timed(words, ours, theirs, "CPU s")
