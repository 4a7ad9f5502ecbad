"""The footage and the models that are timed. Each is made when it is first needed, and kept."""

import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import soundsight
from quality import footage_of, model_name
from soundsight import folders

FFMPEG = ("ffmpeg", "-nostdin", "-v", "error", "-y")
_H264 = ("-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-c:a", "aac")
# The footage, the folder and the minutes. `scratch` learns nothing from wild, and would paint nothing.
_MODELS = {"pretrained": ("wild", "wild", 5), "scratch": ("duets", "curves", 1)}


@dataclass(frozen=True)
class Inputs:
    data: Path
    work: Path
    copies: int
    long_minutes: float
    tiny_files: int
    hours: float

    @property
    def folder(self):
        return self.work / "speed"

    def originals(self):
        """Each of these gives a folder of footage, and the words for it."""
        folder = self.folder / f"originals-{self.copies}"
        _copy(self._originals, self.copies * len(self._originals), folder)
        minutes = self.copies * sum(soundsight.read(path).duration for path in self._originals) / 60
        return folder, f"originals/ x {self.copies}, {minutes:.1f} min"

    def long(self):
        folder = self.folder / f"long-{self.long_minutes:g}"
        if not folder.exists():
            with _whole(folder) as partial:
                looped = ("-stream_loop", -1, "-i", self.montage(1080), "-t", 60 * self.long_minutes, "-c", "copy")
                _ffmpeg(*looped, partial / "long.mp4")
        return folder, f"one generated 1080p video, {self.long_minutes:g} min"

    def tiny(self):
        folder, seconds = self.folder / f"tiny-{self.tiny_files}", self.folder / "seconds"
        if not seconds.exists():
            with _whole(seconds) as partial:
                for path in self._originals:
                    _ffmpeg("-i", path, "-t", 1, "-s", "320x240", *_H264, partial / path.name)
        _copy(sorted(seconds.iterdir()), self.tiny_files, folder)
        return folder, f"{self.tiny_files:,} files of 1 s at 320x240"

    def montage(self, height):
        """One video of those originals that are 720p at 30 frames a second, end to end, at `height`."""
        folder = self.folder / f"montage-{height}"
        if not folder.exists():
            clips = [c for c in map(soundsight.read, self._originals) if c.size == (1280, 720) and c.frame_rate > 29]
            files = [word for clip in clips for word in ("-i", clip.source.path)]
            joined = f"concat=n={len(clips)}:v=1:a=1[v][a];[v]fps=30,scale=-2:{height}"
            with _whole(folder) as partial:
                _ffmpeg(*files, "-filter_complex", joined, "-map", "[a]", *_H264, partial / "montage.mp4")
        return folder / "montage.mp4"

    def model(self, recipe):
        """The folder of a model from quality.py or curves.py."""
        case, place, minutes = _MODELS[recipe]
        folder, footage = self.work / place / model_name(recipe, minutes), footage_of(case, self.data, self.work)
        return trained(folder, footage, self.work / case / "store", recipe, minutes).folder

    @property
    def _originals(self):
        return sorted((self.data / "originals").glob("*.mp4"))


def trained(folder, footage, store, recipe, minutes, **settings):
    """A finished model is used as it is."""
    if folders.has_header(folder, "model"):
        return soundsight.load(folder)
    prepared = soundsight.prepare(footage, store, recipe=recipe)
    return soundsight.train(prepared, folder, recipe=recipe, minutes=minutes, **settings)


def _copy(paths, count, folder):
    if not folder.exists():
        with _whole(folder) as partial:
            for number in range(count):
                shutil.copyfile(paths[number % len(paths)], partial / f"{number}.mp4")


@contextmanager
def _whole(folder):
    partial = folder.with_name(f".{folder.name}")
    partial.mkdir(parents=True, exist_ok=True)
    yield partial
    partial.rename(folder)


def _ffmpeg(*words):
    subprocess.run([*FFMPEG, *map(str, words)], check=True)
