"""Faulty inputs over real DDS, against a node in another process."""

import math

import numpy as np
import pytest
from graph import get_stamp
from harness import NodeHarness, get_stamped_ids, slice_samples
from helpers import (
    MS,
    PERIOD,
    InMemoryRecording,
    add_arrival_jitter,
    add_solid_color_images,
    truncate_recording,
)
from rclpy.qos import ReliabilityPolicy
from robots import (
    apply_to_stream,
    clear_stamp,
    create_messages,
    serialize_message,
    shift_stamps,
    to_camera_frame,
)
from std_srvs.srv import Trigger

from kv_gesture_ros.inference.stream_labeler import ContextResetEvent
from kv_gesture_ros.msg import Gesture, GestureSegment
from kv_gesture_ros.ros.publishers import SEGMENT_QOS
from kv_gesture_ros.signals.gestures import Segmenter
from kv_gesture_ros.signals.messages import (
    IMAGE_TYPE,
    POSE_TYPE,
    TRANSFORM_TYPE,
    stamp_of,
)
from kv_gesture_ros.signals.profile import Profile, load_profile
from kv_gesture_ros.signals.samples import NS_PER_SECOND, Frame, Jaw, Pose
from kv_gesture_ros.sim.trial import DEFAULT_START_NS, SimulatedTrial

BEST_EFFORT, RELIABLE = ReliabilityPolicy.BEST_EFFORT, ReliabilityPolicy.RELIABLE


def write_profile(tmp_path, text):
    (tmp_path / "robot.yaml").write_text(text)
    return tmp_path / "robot.yaml"


def test_node_follows_publisher_restarts_reliability_and_type(ros, samples, expected):
    dvrk = load_profile("dvrk")
    poses, transforms = (
        create_messages(samples, dvrk, kind, transform_sample=to_camera_frame)
        for kind in (POSE_TYPE, TRANSFORM_TYPE)
    )
    ros.create_publishers(poses, BEST_EFFORT)
    harness = NodeHarness(ros, robot="dvrk", camera=False)
    ros.wait_for_subscribers(poses)
    for messages, reliability in ((poses, None), (poses, RELIABLE), (poses, BEST_EFFORT)):
        if reliability:
            ros.connect_publishers(messages, reliability)
        assert len(
            set(get_stamped_ids(harness.label_messages(messages))) & set(expected)
        ) > 0.9 * len(expected)
    ros.connect_publishers(transforms)
    assert len(
        set(get_stamped_ids(harness.label_messages(transforms))) & set(expected)
    ) > 0.9 * len(expected)


def test_node_labels_through_camera_faults(ros, recognizer, samples, tmp_path):
    (tmp_path / "robot.yaml").write_text("image_delay: 0.2")
    harness = NodeHarness(ros, robot=tmp_path / "robot.yaml")
    video_samples = add_solid_color_images(slice_samples(samples, 0, 10))
    ros.connect_publishers(create_messages(video_samples))

    arms_only = [s for s in slice_samples(video_samples, 2, 5) if not isinstance(s, Frame)]
    larger = apply_to_stream(
        "image", lambda s: s._replace(pixels=lambda: np.zeros((48, 64, 3), np.uint8))
    )
    messages = create_messages(
        [
            *slice_samples(video_samples, 0, 2),
            *arms_only,
            *map(larger, slice_samples(video_samples, 5, 10)),
        ]
    )
    bad_layouts = {7: (16, 16, "rgb8", 0, 48), 8: (1, 1, "made_up", 0, 3)}
    for index, (time_, topic, *_) in enumerate(messages):
        second, part = divmod(time_ - DEFAULT_START_NS, NS_PER_SECOND)
        if topic == "/image" and second in bad_layouts and part <= PERIOD:
            data = serialize_message(
                IMAGE_TYPE, time_, "", *bad_layouts[second], np.zeros(3, np.uint8)
            )
            messages[index] = messages[index]._replace(data=data)
    gestures = harness.label_messages(messages, 2)
    assert [get_stamp(g) for g in gestures] == list(
        range(get_stamp(gestures[0]), get_stamp(gestures[-1]) + 1, PERIOD)
    )
    without = [
        (get_stamp(g) - DEFAULT_START_NS) // PERIOD for g in gestures if g.state != Gesture.OK
    ]
    assert without == [0, 1, 2, *range(32, 53), 73, 83]
    assert harness.read_diagnostic_values()["dropped_unreadable_image"] == "2"

    def get_arrival_time(message):
        return message.time + 150 * MS * (message.topic == "/image")

    late = sorted(m._replace(time=get_arrival_time(m)) for m in create_messages(video_samples) * 2)
    offline, live = (
        list(
            recognizer.label(
                InMemoryRecording(video_samples).replace_profile(Profile(image_delay=0.2))
            )
        ),
        harness.label_messages(late, 1),
    )
    assert get_stamped_ids(live) == get_stamped_ids(offline)
    assert np.mean([a.state == b.state for a, b in zip(live, offline, strict=True)]) > 0.95


def test_node_matches_offline_across_stalls_and_gaps(ros, recognizer, samples):
    harness, segments = (
        NodeHarness(ros, camera=False),
        ros.collect_messages(GestureSegment, "gesture_segment"),
    )
    stalled = slice_samples(samples, 0, 3) + slice_samples(samples, 5, 8)
    parts = [
        stalled,
        map(shift_stamps(36), slice_samples(samples, 8, 11)),
        map(shift_stamps(336), slice_samples(samples, 11, 15)),
    ]
    parts = [list(part) for part in parts]
    ros.connect_publishers(create_messages(samples))
    live = []
    for part in parts:
        harness.label_messages(create_messages(part))
        live += harness.gestures
        assert (live[-1].id, get_stamp(live[-1])) == (0, part[-1].stamp + 3 * NS_PER_SECOND)
    offline = list(recognizer.label(InMemoryRecording(sample for part in parts for sample in part)))
    assert get_stamped_ids(live[:-1]) == get_stamped_ids(offline)
    continuous_samples = [*stalled, *slice_samples(samples, 8, 15)]
    assert live[-2].id == list(recognizer.label(InMemoryRecording(continuous_samples)))[-1].id

    segmenter = Segmenter(PERIOD)
    expected_segments = [
        s[:3] for s in [*map(segmenter.add_gesture, offline), segmenter.finish_segment()] if s
    ]
    late = ros.collect_messages(GestureSegment, "gesture_segment", SEGMENT_QOS)
    ros.wait_until(lambda: len(segments) == len(late) == len(expected_segments))
    assert [(stamp_of(s.start), stamp_of(s.end), s.id) for s in segments] == expected_segments


def test_node_matches_offline_with_reordered_1_khz_poses(ros, recognizer):
    harness = NodeHarness(ros, camera=False)
    fast = list(truncate_recording(SimulatedTrial(1, 1, rate=1000), 12).iterate_samples())
    messages = create_messages(fast)
    ros.connect_publishers(messages)
    order = add_arrival_jitter([Jaw(m.time, index, 0) for index, m in enumerate(messages)], 5)
    shuffled = [messages[s.arm]._replace(time=m.time) for s, m in zip(order, messages, strict=True)]
    live, offline = (
        get_stamped_ids(harness.label_messages(shuffled, 1)),
        get_stamped_ids(recognizer.label(InMemoryRecording(fast))),
    )
    assert len(set(live) & set(offline)) >= 0.97 * len(offline)


def test_node_drops_invalid_samples_and_resets_on_seek(ros, samples, expected):
    harness, faulty_samples = NodeHarness(ros, camera=False), []
    for index, sample in enumerate(samples):
        flipped = isinstance(sample, Pose) and index % 3 == 0
        faulty_samples.append(
            sample._replace(orientation=(0, 0, 0, -(index % 2))) if flipped else sample
        )
    messages = create_messages(faulty_samples)
    jaw, pose = (next(s for s in samples[400:] if isinstance(s, kind)) for kind in (Jaw, Pose))
    bad = [
        pose._replace(position=(math.nan, 0, 0)),
        jaw._replace(opening=None),
        *map(clear_stamp, (jaw, pose)),
        shift_stamps(3600)(pose),
    ]
    messages[410:410] = [m._replace(time=pose.stamp) for m in create_messages(bad)]
    messages.insert(500, messages[499]._replace(data=messages[499].data[:20]))
    ros.connect_publishers(messages)
    assert get_stamped_ids(harness.label_messages(messages * 2)) == expected * 2
    values = harness.read_diagnostic_values()
    assert (values["dropped_invalid"], values["dropped_wild_stamp"]) == ("10", "2")
    assert {"model", "device", "latency_ms", "left_pose_hz", "gesture_hz"} <= values.keys()


def test_reset_service_clears_model_state(ros, recognizer, samples):
    first_part, rest = slice_samples(samples, 0, 8), slice_samples(samples, 8, 15)
    recognizer.reset()
    for sample in first_part:
        recognizer.feed(sample)
    recognizer.classify_events([ContextResetEvent()], [None])
    expected = [gesture for sample in rest for gesture in recognizer.feed(sample)]

    # Prepared in advance, since a pause of 3 s in the playback gives `stale`.
    harness, rest_messages = NodeHarness(ros, camera=False), create_messages(rest)
    ros.connect_publishers(rest_messages)
    assert ros.call_service(Trigger, "gesture_node/reset", Trigger.Request()).success
    ros.play_messages(create_messages(first_part))
    ros.wait_until(lambda: len(harness.gestures) == 80)
    assert ros.call_service(Trigger, "gesture_node/reset", Trigger.Request()).success
    gestures = harness.label_messages(rest_messages)
    assert stamp_of(gestures[0].since) == expected[0].stamp
    assert get_stamped_ids(gestures) == get_stamped_ids(expected)


@pytest.mark.parametrize(
    ("profile", "corrupt_sample"),
    [
        ("arrival_time: true", clear_stamp),
        ("clock_offsets: {image: -3600}", apply_to_stream("image", shift_stamps(3600))),
    ],
)
def test_profile_corrects_stamps(ros, tmp_path, samples, profile, corrupt_sample):
    harness = NodeHarness(ros, robot=write_profile(tmp_path, f"{profile}\ntimeout: 1"))
    messages = create_messages(
        add_solid_color_images(slice_samples(samples, 0, 4)), transform_sample=corrupt_sample
    )
    ros.connect_publishers(messages)
    assert [gesture.state for gesture in harness.label_messages(messages, 1)].count(Gesture.OK) > 30


def test_slow_backbone_drops_images_but_no_label(ros, samples):
    harness = NodeHarness(ros, max_frame_wait=0.02)
    messages = create_messages(add_solid_color_images(samples))
    ros.connect_publishers(messages)
    gestures = harness.label_messages(messages, 30)
    assert len(gestures) == 150
    assert int(harness.read_diagnostic_values()["dropped_overdue_image"]) > 20
