"""Non-blocking inference for the node: the backbone thread, the tick queue and the watchdog."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from kv_gesture_ros.preprocessing.synchronizer import SyncEvent
from kv_gesture_ros.recognizer import Recognizer
from kv_gesture_ros.signals.faults import Fault, FaultCode
from kv_gesture_ros.signals.gestures import Gesture
from kv_gesture_ros.signals.samples import NS_PER_SECOND, Float32Array, Frame

PREFETCH_COUNT = 3
RETRY_INTERVAL_S = 2.0

type EmbeddingFuture = Future[Float32Array | None]


class Watchdog:
    """Measures the time since the last progress, and never compares a stamp with a clock.

    It follows the node's clock, so that a slow replay is not taken for silence. If that clock stops
    too, as /clock does when a bag ends, it follows the steady clock.

    Args:
        timeout: The maximum time without progress, in nanoseconds.
    """

    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._progress: object = None
        self._clock = self._clock_at_progress = self._steady_at_change = 0

    def has_expired(self, progress: object, clock: int, steady: int) -> bool:
        """Update the watchdog.

        Args:
            progress: Any value that changes while the inputs are alive.
            clock: The node's clock, in nanoseconds.
            steady: The steady clock, in nanoseconds.

        Returns:
            Whether `progress` has been constant for longer than the timeout.
        """
        if progress != self._progress or clock != self._clock:
            self._steady_at_change = steady
        # A clock that jumps back or has just started is no evidence of a timeout.
        if progress != self._progress or clock < self._clock or not self._clock:
            self._clock_at_progress = clock
        self._progress, self._clock = progress, clock
        return max(clock - self._clock_at_progress, steady - self._steady_at_change) > self._timeout


class ImageDeadlineError(Exception):
    """The frame was skipped, because its embedding could not meet `max_wait`."""


class EmbeddingWorker:
    """Runs the backbone on a thread, and reloads it after a failure.

    Args:
        recognizer: Provides the backbone and the drop counts.
        max_wait: The deadline for an embedding, in seconds from its request.
        on_done: Called on the worker thread after each request.
        on_fault: Called on the worker thread when the backbone fails.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        max_wait: float,
        on_done: Callable[[], None],
        on_fault: Callable[[Fault], None],
    ) -> None:
        self.fault: Fault | None = None  # cleared by the next successful embedding
        self._recognizer, self._max_wait = recognizer, max_wait
        self._on_done, self._on_fault = on_done, on_fault
        self._pool = ThreadPoolExecutor(1, "vision")
        # A frame is requested ahead of its tick, and may serve several ticks.
        self._requests: list[tuple[Frame, EmbeddingFuture]] = []
        self._max_pending_count = PREFETCH_COUNT + round(
            max_wait * NS_PER_SECOND / recognizer.config.period
        )
        self._request_count = self._started_count = 0
        self._duration = self._retry_time = 0.0

    def request_embedding(self, frame: Frame) -> EmbeddingFuture:
        """Return a future for `frame`; its result is None if decoding or the backbone fails."""
        for cached_frame, embedding in self._requests:
            if cached_frame is frame:
                return embedding
        if self._request_count - self._started_count < self._max_pending_count:
            self._request_count += 1
            embedding = self._pool.submit(self._process_request, frame, time.monotonic())
            embedding.add_done_callback(lambda _: self._on_done())
        else:  # the thread is blocked, so the queue must stay bounded
            embedding = Future()
            embedding.set_exception(ImageDeadlineError())
        self._requests.append((frame, embedding))
        return embedding

    def release_unused_frames(self) -> None:
        """Drop the cached requests, and so the images, that no later tick can use."""
        frames = self._recognizer.synchronizer.frames
        self._requests = [request for request in self._requests if frames.has_frame(request[0])]

    def close(self) -> None:
        """Cancel pending requests without waiting for the thread."""
        self._on_done = lambda: None
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _process_request(self, frame: Frame, request_time: float) -> Float32Array | None:
        self._started_count += 1
        start = time.monotonic()
        if (
            self._request_count > self._started_count
            and start + self._duration - request_time > self._max_wait
        ):
            raise ImageDeadlineError  # a newer frame can still meet its deadline
        if start >= self._retry_time:
            try:
                return self._embed_frame(frame)
            except Exception as error:  # each runtime raises its own types
                self._handle_failure(error)
        self._recognizer.drops["error"] += 1
        return None

    def _embed_frame(self, frame: Frame) -> Float32Array | None:
        if self.fault:
            self._recognizer.reload_backbone()
        start = time.monotonic()
        embedding = self._recognizer.embed_frame(frame)
        self.fault, self._duration = None, time.monotonic() - start
        return embedding

    def _handle_failure(self, error: Exception) -> None:
        """Fall back to the CPU after a second failure, since most CUDA errors survive a reload."""
        if self.fault and not self._recognizer.fall_back_to_cpu():
            self._retry_time = time.monotonic() + RETRY_INTERVAL_S
        cause = str(error).strip().partition("\n")[0]
        self.fault = Fault(
            FaultCode.BACKBONE_FAILURE,
            f"the backbone failed ({cause}).",
            f"Reloading it on {self._recognizer.device}.",
        )
        self._on_fault(self.fault)


class InferenceWorker:
    """Classifies synchronizer events in order on the caller's thread, without blocking.

    Args:
        recognizer: The recognizer to run.
        max_frame_wait: Seconds after which a tick is classified without its embedding.
        on_gesture: Receives each gesture and its frame.
        on_fault: Receives inference and backbone faults.
        wake: Called on the backbone's thread to request a call of `process_events`.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        max_frame_wait: float,
        on_gesture: Callable[[Gesture, Frame | None], None],
        on_fault: Callable[[Fault], None],
        wake: Callable[[], None],
    ) -> None:
        self.latency = 0.0  # seconds from the last tick's closing to its label
        self.image_age = 0  # nanoseconds from the last label's frame to its tick
        self.embedding_worker = EmbeddingWorker(
            recognizer, max_frame_wait, lambda: self._notify_if_queued(wake), on_fault
        )
        self._recognizer, self._max_frame_wait = recognizer, max_frame_wait
        self._on_gesture, self._on_fault = on_gesture, on_fault
        self._queue: deque[tuple[float, SyncEvent, EmbeddingFuture | None]] = deque()

    @property
    def is_idle(self) -> bool:
        """Whether the queue is empty."""
        return not self._queue

    def submit_events(self, events: list[SyncEvent]) -> None:
        """Queue `events`, request their embeddings, and process those that are ready."""
        for event in events:
            frame = self._recognizer.get_event_frame(event)
            self._queue.append(
                (time.monotonic(), event, frame and self.embedding_worker.request_embedding(frame))
            )
        self.embedding_worker.release_unused_frames()
        self.process_events()

    def process_events(self) -> None:
        """Classify queued events, up to the first that still waits for its embedding."""
        while self._queue:
            submit_time, event, request = self._queue[0]
            is_ready = request is None or request.done()
            if not is_ready and time.monotonic() - submit_time < self._max_frame_wait:
                return
            self._queue.popleft()
            if not is_ready or (request and isinstance(request.exception(), ImageDeadlineError)):
                self._recognizer.drops["overdue_image"] += 1
                request = None
            self._classify_event(event, request)
            self.latency = time.monotonic() - submit_time

    def close(self) -> None:
        """Classify all queued events, without the embeddings that are not ready."""
        self._max_frame_wait = 0.0
        self.process_events()
        self.embedding_worker.close()

    def _notify_if_queued(self, wake: Callable[[], None]) -> None:
        if self._queue:
            wake()

    def _classify_event(self, event: SyncEvent, request: EmbeddingFuture | None) -> None:
        embedding = request.result() if request else None
        frame = self._recognizer.get_event_frame(event)
        try:
            for gesture in self._recognizer.classify_events([event], [embedding]):
                self.image_age = gesture.stamp - frame.stamp if frame else 0
                self._on_gesture(gesture, frame)
        except Exception as error:  # one tick must not end the node
            self._recognizer.drops["error"] += 1
            self._on_fault(Fault(FaultCode.INFERENCE_FAILURE, f"a tick failed: {error!r}.", ""))
