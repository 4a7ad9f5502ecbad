"""One steady timeline from timestamps that may restart or leap."""

from dataclasses import dataclass

_RESET = 0.5  # seconds that decoding order must step back to count as a restart
_STREAM_SKEW = 5.0  # seconds by which the streams of one file may differ at a splice


@dataclass
class _Position:
    end: float  # of everything seen so far, on the steady timeline
    shift: float
    earlier_shift: float = 0.0
    decode_time: float | None = None


class Clock:
    """Splices out the jumps in a file's timestamps. Show it every packet of every stream, in file order.

    The first stream to jump decides the shift and the others adopt it, so they stay in step across the splice.
    """

    def __init__(self, longest_gap: float):
        self.longest_gap = longest_gap
        self.has_jumped = False
        self._streams: dict[int, _Position] = {}
        self._end: float | None = None
        self._newest_shift = 0.0

    def shift(self, stream: int, time: float, decode_time: float | None, duration: float) -> float:
        """Seconds to add to this packet's timestamps."""
        if self._end is None:
            self._end = time
        if stream not in self._streams:
            self._streams[stream] = _Position(self._end, self._newest_shift)
        position = self._streams[stream]

        before, position.decode_time = position.decode_time, decode_time
        restarted = before is not None and decode_time is not None and decode_time < before - _RESET
        far_behind = time + position.shift < position.end - self.longest_gap
        if far_behind and not restarted and abs(time + position.earlier_shift - position.end) < _STREAM_SKEW:
            return position.earlier_shift  # a B-frame from before a leap, stored after it
        if restarted or far_behind or time + position.shift > self._end + self.longest_gap:
            self._splice(position, time, self._end)

        position.end = max(position.end, time + position.shift + duration)
        self._end = max(self._end, position.end)
        return position.shift

    def _splice(self, position: _Position, time: float, end: float) -> None:
        others = (other.shift for other in self._streams.values() if other.shift != position.shift)
        fitting = (shift for shift in others if position.end - _STREAM_SKEW < time + shift < end + _STREAM_SKEW)
        self._newest_shift = next(fitting, end - time)
        position.earlier_shift, position.shift = position.shift, self._newest_shift
        self.has_jumped = True
