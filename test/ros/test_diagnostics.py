"""The faults that `/diagnostics` and `doctor --live` name, over real DDS."""

import math
import subprocess
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticStatus
from harness import NodeHarness, slice_samples
from helpers import (
    add_solid_color_images,
)
from rclpy.qos import ReliabilityPolicy
from robots import (
    apply_to_stream,
    clear_stamp,
    create_messages,
    scale_positions,
    shift_stamps,
)

from kv_gesture_ros.msg import Gesture
from kv_gesture_ros.signals.messages import (
    JAW_TYPE,
)
from kv_gesture_ros.signals.profile import load_profile


def test_diagnostics_name_missing_or_mistyped_topic(ros, samples):
    harness = NodeHarness(ros, camera=False)
    messages = [
        m for m in create_messages(slice_samples(samples, 0, 2)) if m.topic != "/right/pose"
    ]
    ros.connect_publishers(messages)
    status = harness.wait_for_status(
        "No labels: /right/pose is silent. Start the publisher", messages
    )
    assert status.level == DiagnosticStatus.ERROR
    ros.create_publishers([messages[0]._replace(topic="/right/pose", type=JAW_TYPE)])
    harness.wait_for_status(
        "/right/pose is a sensor_msgs/msg/JointState, not a geometry_msgs", messages
    )
    assert ros.read_log(harness.node).count("is a sensor_msgs") == 1
    assert "'right_pose': 0" in ros.read_log(harness.node)
    assert harness.read_diagnostic_values()["right_pose_count"] == "0"
    assert not harness.gestures


def test_diagnostics_name_the_profile_key_to_set(ros, samples):
    harness, short_samples = NodeHarness(ros), add_solid_color_images(slice_samples(samples, 0, 3))
    ros.connect_publishers(create_messages(short_samples))
    harness.wait_for_status(
        "`arrival_time: true`", create_messages(short_samples, transform_sample=clear_stamp)
    )
    assert not harness.gestures
    for skew, text in ((0.5, "s ahead of the other"), (-7200, "of the poses varies")):
        status = harness.wait_for_status(
            text,
            create_messages(
                short_samples, transform_sample=apply_to_stream("image", shift_stamps(skew))
            ),
        )
        assert status.message.startswith("Labeling from kinematics only: ")
        assert "`image`" in status.message


def test_stored_model_is_stale_in_wrong_unit_or_frames(ros, samples):
    model = Path(__file__).parents[1] / "stored/model_format_1"
    harness, short_samples = (
        NodeHarness(ros, model=model, camera=False),
        slice_samples(samples, 0, 3),
    )
    ros.connect_publishers(create_messages(short_samples))
    harness.wait_for_status(
        "`length_unit`", create_messages(short_samples, transform_sample=scale_positions(1000))
    )
    harness.wait_for_status("`bases`", create_messages(short_samples, frame_ids=("a", "b")))
    assert {gesture.state for gesture in harness.gestures} == {Gesture.STALE}


def test_diagnostics_list_jaw_fault_while_labeling(ros, samples):
    harness = NodeHarness(ros, camera=False)
    corrupt_jaw = apply_to_stream("left_jaw", lambda jaw: jaw._replace(opening=math.nan))
    messages = create_messages(slice_samples(samples, 0, 3)) + create_messages(
        slice_samples(samples, 3, 9), transform_sample=corrupt_jaw
    )
    ros.connect_publishers(messages)
    ros.play_messages(messages, 1)
    status = [r.status[0] for r in harness.reports if r.status[0].level == DiagnosticStatus.WARN][
        -1
    ]
    assert "left_jaw" in status.message
    assert {entry.key: entry.value for entry in status.values}["faults"] == "invalid_values"


def test_doctor_checks_live_topics(ros, samples):
    video_samples = add_solid_color_images(slice_samples(samples, 0, 15))
    messages = create_messages(
        video_samples,
        load_profile("dvrk"),
        transform_sample=apply_to_stream("image", shift_stamps(60)),
    )
    ros.create_publishers(messages, ReliabilityPolicy.BEST_EFFORT)
    command = ["kv-gesture", "doctor", "--live", "--seconds", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as doctor:
        try:
            ros.wait_for_subscribers(messages)
            ros.play_messages(messages[: len(messages) // 4], 1)
            output, _ = doctor.communicate(timeout=60)
        finally:
            doctor.kill()
    assert doctor.returncode == 1
    for text in ("best_effort", "left_pose: PSM2/measured_cp", "s ahead of the left arm"):
        assert text in output
