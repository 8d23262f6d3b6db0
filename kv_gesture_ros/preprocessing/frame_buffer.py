"""A bounded buffer of the images that future ticks can use."""

from collections import Counter, deque
from itertools import pairwise

from kv_gesture_ros.preprocessing.image_delay import ImageDelay
from kv_gesture_ros.signals.samples import (
    NS_PER_SECOND,
    STALL_THRESHOLD_NS,
    Frame,
    round_up_to_tick,
)

MAX_FRAME_AGE_NS = NS_PER_SECOND  # beyond the nominal delay
MAX_FRAME_LEAD_NS = 60 * NS_PER_SECOND  # relative to the current tick
INTERVAL_WINDOW_SIZE = 8  # images from which the next stamp is predicted


class FrameBuffer:
    """The newest image of each period that a future tick can use.

    Args:
        period: Tick period in nanoseconds.
        delay: Minimum age of the image of a tick.
        drops: Counter in which `late_image` is incremented.

    Attributes:
        delay: The argument, which `add_frame` updates.
    """

    def __init__(self, period: int, delay: ImageDelay, drops: Counter[str]) -> None:
        self.delay, self._period, self._drops = delay, period, drops
        self._capacity = (MAX_FRAME_AGE_NS + delay.maximum) // period + 2
        self._pre_stall_frame_count = (STALL_THRESHOLD_NS + delay.maximum) // period
        self._frames_by_first_tick: dict[int, Frame] = {}
        self._current_frame: Frame | None = None
        self._last_tick: int | None = None
        self._settled_frame: Frame | None = None
        self._newest_tick = 0
        self._recent_stamps: deque[int] = deque(maxlen=INTERVAL_WINDOW_SIZE)

    def add_frame(self, frame: Frame, now: int) -> None:
        """Insert `frame`. Its stamp and `now`, the newest pose's, are on the common clock."""
        self.delay.add_image(frame.stamp, now)
        first_tick = round_up_to_tick(frame.stamp + self.delay.value, self._period)
        if self._last_tick is not None and first_tick <= self._last_tick:
            self._drops["late_image"] += 1
        if first_tick > self._newest_tick > (self._last_tick or 0):
            self._settled_frame = self._frames_by_first_tick.get(self._newest_tick)
        self._newest_tick = first_tick
        self._recent_stamps.append(frame.stamp)
        existing = self._frames_by_first_tick.get(first_tick)
        if existing is None or frame.stamp > existing.stamp:
            self._frames_by_first_tick[first_tick] = frame
            is_last = frame.stamp + self._get_min_interval() + self.delay.value > first_tick
            if is_last and first_tick > (self._last_tick or 0):
                self._settled_frame = frame
        if len(self._frames_by_first_tick) > self._capacity:
            # Poses have stopped. Only the ticks before and after a stall need images.
            del self._frames_by_first_tick[
                list(self._frames_by_first_tick)[self._pre_stall_frame_count]
            ]

    def pop_frame(self, tick: int) -> Frame | None:
        """Return the newest image stamped at or before `tick - delay`, unless it has expired."""
        self._last_tick = tick
        for first_tick in [
            tick_stamp
            for tick_stamp in self._frames_by_first_tick
            if not tick < tick_stamp < tick + MAX_FRAME_LEAD_NS
        ]:
            frame = self._frames_by_first_tick.pop(first_tick)
            if first_tick <= tick and (
                self._current_frame is None or frame.stamp > self._current_frame.stamp
            ):
                self._current_frame = frame
        if (
            self._current_frame
            and tick - self.delay.nominal - self._current_frame.stamp > MAX_FRAME_AGE_NS
        ):
            self._current_frame = None
        return self._current_frame

    def has_frame(self, frame: Frame) -> bool:
        """Check whether `pop_frame` can still return `frame`."""
        return frame is self._current_frame or frame in self._frames_by_first_tick.values()

    def pop_settled_frame(self) -> Frame | None:
        """Return the image of a future tick once no later image is expected for it, or None."""
        settled, self._settled_frame = self._settled_frame, None
        return settled

    def reset_to_stamp(self, stamp: int) -> None:
        """Discard the images from before time jumped backward to `stamp`."""
        self._current_frame = self._last_tick = self._settled_frame = None
        self.delay.reset()
        self._frames_by_first_tick = {
            tick_stamp: frame
            for tick_stamp, frame in self._frames_by_first_tick.items()
            if frame.stamp < stamp + MAX_FRAME_AGE_NS
        }

    def _get_min_interval(self) -> int:
        stamps = self._recent_stamps
        return min((new - old for old, new in pairwise(stamps) if new > old), default=0)
