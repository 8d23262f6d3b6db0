"""The parts of the node that need no ROS."""

import itertools
import threading
import time
import weakref
from collections import Counter
from functools import partial

import numpy as np
import pytest
from helpers import MS, PERIOD, START, create_arm_samples

from kv_gesture_ros.errors import ImageDecodeError
from kv_gesture_ros.models.backbone.embedder import Backbone
from kv_gesture_ros.recognizer import Recognizer
from kv_gesture_ros.ros.inference_worker import InferenceWorker, Watchdog
from kv_gesture_ros.signals.gestures import State
from kv_gesture_ros.signals.profile import Profile
from kv_gesture_ros.signals.samples import Frame, Pause


def find_first_expiry(get_inputs):
    """`get_inputs` gives (progress, clock) for each second of steady time."""
    watchdog = Watchdog(3)
    return next((t for t in range(60) if watchdog.has_expired(*get_inputs(t), t)), None)


def test_watchdog_counts_from_last_progress():
    assert find_first_expiry(lambda t: (t, 1000 + t)) is None
    assert find_first_expiry(lambda t: (min(t, 5), 1000 + t)) == 9


def test_watchdog_follows_slow_clock_and_expires_on_stopped_clock():
    assert find_first_expiry(lambda t: (min(t, 5), 1000 + t / 2)) == 12
    assert find_first_expiry(lambda t: (min(t, 5), 1000 + min(t, 5))) == 9
    assert find_first_expiry(lambda t: (min(t, 5), 0)) == 9


def run_worker(recognizer, pixels, ticks, max_frame_wait):
    """Run in real time with one image per tick, and return the states, delays and faults."""
    profile, recognizer.profile = recognizer.profile, Profile(image_delay=0)
    recognizer.reset()
    recognizer.profile = profile  # the fixture is shared
    gestures, delays, faults = [], [], []

    def on_gesture(gesture, _):
        gestures.append(gesture)
        delays.append(calls - 10 * (gesture.stamp - START) // PERIOD)

    worker, calls = (
        InferenceWorker(recognizer, max_frame_wait, on_gesture, faults.append, lambda: None),
        0,
    )
    for ms in range(0, 100 * ticks, 100):
        samples = [Frame(START + ms * MS, pixels), *create_arm_samples(ms, ms + 80)]
        worker.submit_events(
            [e for sample in samples for e in recognizer.synchronizer.add_sample(sample)]
        )
        for _ in range(10):
            time.sleep(0.01)
            worker.process_events()
            calls += 1
    while not worker.is_idle:
        time.sleep(0.01)
        worker.process_events()
    worker.close()
    assert len(gestures) == ticks
    return [gesture.state for gesture in gestures], delays, faults


def create_black_image():
    return np.zeros((32, 32, 3), np.uint8)


def test_blocked_backbone_drops_images_but_no_label(recognizer):
    release, started_calls = threading.Event(), []

    def decode_blocking():
        started_calls.append(1)
        release.wait(60)
        raise ImageDecodeError("too late")

    try:
        states, delays, faults = run_worker(recognizer, decode_blocking, 20, 0.25)
    finally:
        release.set()
    assert set(states) == {State.KINEMATICS_ONLY}
    assert max(delays) <= 26  # calls of `process_events`, at least 10 ms apart
    assert (recognizer.drops["overdue_image"], len(started_calls), faults) == (20, 1, [])


def test_slow_backbone_skips_to_newest_image(recognizer):
    def decode_slowly():
        time.sleep(0.3)
        return create_black_image()

    assert recognizer.backbone
    states, delays, _ = run_worker(recognizer, decode_slowly, 30, 1.0)
    assert State.OK in states[-12:]
    assert max(delays) <= 101
    assert recognizer.drops["overdue_image"] == states.count(State.KINEMATICS_ONLY) > 10


@pytest.mark.parametrize(("failures", "device"), [(1, "cuda"), (2, "cpu")])
def test_worker_reports_and_recovers_from_cuda_error(monkeypatch, failures, device):
    """The real backbone loads on the CPU for any requested device, so no GPU is needed."""
    load, requested_devices = Backbone.from_config, []

    def load_on_cpu(config, device, *rest):
        requested_devices.append(device)
        return load(config, "cpu", *rest)

    def decode_failing():
        if next(calls) < failures:
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nmore")
        return create_black_image()

    monkeypatch.setattr(Backbone, "from_config", load_on_cpu)
    recognizer, calls = Recognizer(), itertools.count()
    recognizer.device = "cuda"
    states, _, faults = run_worker(recognizer, decode_failing, 6, 60)
    assert states == [State.KINEMATICS_ONLY] * failures + [State.OK] * (6 - failures)
    assert "illegal memory access was encountered)" in faults[0].message
    assert (requested_devices[-1], recognizer.drops["error"]) == (device, failures)


def test_frames_that_lead_the_poses_are_decoded_once(recognizer):
    decode_counts = Counter()

    def decode_pixels(stamp):
        decode_counts[stamp] += 1
        raise ImageDecodeError("the backbone is not needed")

    recognizer.reset()
    synchronizer = recognizer.synchronizer
    worker = InferenceWorker(recognizer, 60, lambda *_: None, pytest.fail, lambda: None)
    for ms in range(0, 3000, 100):
        stamp = START + (ms + 1 + 100 * (ms > 1000)) * MS  # the poses fall one tick behind
        samples = [Frame(stamp, partial(decode_pixels, stamp)), *create_arm_samples(ms, ms + 80)]
        for sample in samples:
            worker.submit_events(synchronizer.add_sample(sample))
            if frame := synchronizer.frames.pop_settled_frame():
                worker.embedding_worker.request_embedding(frame)
    while not worker.is_idle:
        time.sleep(0.01)
        worker.process_events()
    worker.close()
    assert len(decode_counts) > 20
    assert set(decode_counts.values()) == {1}


@pytest.mark.parametrize(("cause", "max_image_count"), [("pedal", 5), ("stopped arms", 17)])
def test_worker_releases_images_while_the_model_does_not_step(recognizer, cause, max_image_count):
    recognizer.reset()
    synchronizer, decoders = recognizer.synchronizer, weakref.WeakSet()
    worker = InferenceWorker(recognizer, 60, lambda *_: None, pytest.fail, lambda: None)
    for ms in range(0, 5000, 100):
        samples = [Frame(START + (ms + 1) * MS, partial(create_black_image))]
        decoders.add(samples[0].pixels)
        if cause == "pedal" and ms == 1000:
            samples.append(Pause(START + ms * MS, True))
        if cause == "pedal" or ms < 1000:
            samples += create_arm_samples(ms, ms + 80)
        for sample in samples:
            worker.submit_events(synchronizer.add_sample(sample))
            if frame := synchronizer.frames.pop_settled_frame():
                worker.embedding_worker.request_embedding(frame).result(60)
    worker.close()
    assert len(decoders) <= max_image_count
