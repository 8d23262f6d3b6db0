"""The `gesture_event` topic, against a node in another process."""

import signal

import pytest
from graph import get_stamp
from helpers import InMemoryRecording, read_csv, run_command
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from robots import create_messages
from std_srvs.srv import Trigger

from kv_gesture_ros.msg import Gesture, GestureEvent
from kv_gesture_ros.recordings.bag_writer import write_bag
from kv_gesture_ros.recordings.labels.writer import format_seconds
from kv_gesture_ros.signals.events import EventArm, EventKind
from kv_gesture_ros.signals.messages import stamp_of


def format_row(event):
    return {
        "time": format_seconds(get_stamp(event)),
        "kind": EventKind(event.kind).name.lower(),
        "id": str(event.id),
        "label": event.label,
        "arm": EventArm(event.arm).name.lower(),
        "confidence": f"{event.confidence:.5f}",
        "onset": format_seconds(stamp_of(event.onset)),
    }


def test_message_constants_match_python_api():
    for member in (*EventKind, *EventArm):
        assert getattr(GestureEvent, member.name) == member


def test_topic_matches_events_file_for_looping_stream(ros, trial, tmp_path):
    samples = list(trial.iterate_samples())
    first_pass, second_pass = samples[: len(samples) * 3 // 4], samples[: len(samples) // 2]
    write_bag(InMemoryRecording(second_pass), tmp_path / "bag")
    assert run_command("label", tmp_path / "bag", "--out", tmp_path, "--event-threshold", 0.4) == 0
    expected = read_csv(tmp_path / "bag.events.csv")
    assert expected

    _, gestures = ros.start_recognizer(camera=False, event_threshold=0.4)
    events = ros.collect_messages(GestureEvent, "gesture_event")
    messages = create_messages(first_pass) + create_messages(second_pass)
    ros.connect_publishers(messages)
    ros.play_messages(messages, 10)
    ros.wait_until(lambda: gestures and gestures[-1].state == Gesture.STALE)
    ros.spin_for_duration(0.3)
    assert [event.kind for event in events] == list(EventKind) * (len(events) // 2)
    assert len(events) > len(expected)
    assert [format_row(event) for event in events[-len(expected) :]] == expected
    (publisher,) = ros.node.get_publishers_info_by_topic("/gesture_event")
    assert publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE
    assert publisher.qos_profile.durability == DurabilityPolicy.VOLATILE


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGHUP])
def test_reset_deactivation_and_shutdown_end_the_gesture(
    ros, recognizer, trial, tmp_path, stop_signal
):
    def start_gesture():
        events.clear()
        ros.wait_for_subscribers(messages)
        ros.play_messages(messages, 10)
        ros.wait_until(lambda: events)

    def assert_ended():
        ros.wait_until(lambda: len(events) > 1, 15)
        ros.spin_for_duration(0.2)
        assert [event.kind for event in events] == list(EventKind)

    expected = []
    list(recognizer.label(trial, on_event=expected.append))
    messages = [
        message
        for message in create_messages(trial.iterate_samples())
        if message.time < expected[0].stamp + 150_000_000
    ]
    (tmp_path / "robot.yaml").write_text("timeout: 30")  # so that `stale` ends no gesture
    node, _ = ros.start_recognizer(camera=False, robot=tmp_path / "robot.yaml")
    events = ros.collect_messages(GestureEvent, "gesture_event")
    ros.create_publishers(messages)
    if stop_signal == signal.SIGTERM:
        start_gesture()
        assert ros.call_service(Trigger, "gesture_node/reset", Trigger.Request()).success
        assert_ended()
        assert ros.change_state(label="deactivate")
        assert ros.change_state(label="activate")
        start_gesture()
        assert ros.change_state(label="deactivate")
        assert_ended()
        assert ros.change_state(label="activate")
    start_gesture()
    node.send_signal(stop_signal)
    assert ros.wait_for_exit(node) == 0
    assert_ended()
