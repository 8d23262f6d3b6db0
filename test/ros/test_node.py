import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from graph import get_stamp, stop_process
from helpers import PERIOD, InMemoryRecording, create_arm_samples
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import GetState
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from kv_gesture_ros.msg import Gesture
from kv_gesture_ros.ros.conversions import import_message_class
from kv_gesture_ros.ros.publishers import GESTURE_QOS
from kv_gesture_ros.serialization.encoder import encode_samples, get_topic_types
from kv_gesture_ros.sim.trial import CameraConfig, SimulatedTrial


def test_node_labels_simulated_robot_with_defaults(ros):
    robot = ros.start_node("sim_robot", seed=1, subscriber_wait=120)
    node, gestures = ros.start_recognizer()
    debug_images, reports = (
        ros.collect_messages(Image, "debug_image"),
        ros.collect_messages(DiagnosticArray, "/diagnostics"),
    )
    example = [sys.executable, Path(__file__).parents[2] / "examples/subscriber.py"]
    with subprocess.Popen(example, stdout=subprocess.PIPE, text=True) as subscriber:
        try:
            ros.wait_until(
                lambda: debug_images and sum(g.state == Gesture.OK for g in gestures) > 30
            )
            ros.wait_until(
                lambda: DiagnosticStatus.OK in [report.status[0].level for report in reports]
            )
            stamps = [get_stamp(gesture) for gesture in gestures]
            assert stamps == list(range(stamps[0], stamps[-1] + 1, PERIOD))
            assert debug_images[0].encoding == "rgb8"

            robot.send_signal(signal.SIGINT)
            assert ros.wait_for_exit(robot) == 0
            ros.wait_until(lambda: gestures[-1].state == Gesture.STALE)
            late = ros.collect_messages(Gesture, "gesture", GESTURE_QOS)
            ros.wait_until(lambda: late and "/left/pose is silent" in ros.read_log(node))
            assert late == gestures[-1:]
        finally:
            stop_process(subscriber)
        assert subscriber.stdout.read().count("no signal from the arms\n") == 1
    node.terminate()
    assert ros.wait_for_exit(node) == 0


def test_node_labels_best_effort_arms_without_camera(ros):
    node, gestures = ros.start_recognizer()
    qos = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
    publishers = {
        topic: ros.node.create_publisher(import_message_class(type_name), topic, qos)
        for topic, type_name in get_topic_types(camera=False, compressed=False).items()
    }
    messages = encode_samples(create_arm_samples(0, 600_000), InMemoryRecording.profile, [], False)

    def publish_next_message():
        message = next(messages)
        publishers[message.topic].publish(message.data)
        return len(gestures) > 5 and "kinematics only: /image is silent" in ros.read_log(node)

    ros.wait_until(publish_next_message)
    assert {gesture.state for gesture in gestures} == {Gesture.KINEMATICS_ONLY}


def test_large_images_switch_kinematics_to_best_effort(ros):
    def get_reliabilities(topic):
        return [s.qos_profile.reliability for s in ros.node.get_subscriptions_info_by_topic(topic)]

    _, gestures = ros.start_recognizer()
    ros.start_node("sim_robot", width=640, height=480, fps=2)
    ros.wait_until(lambda: get_reliabilities("/left/pose") == [ReliabilityPolicy.BEST_EFFORT])
    count_at_switch = len(gestures)
    ros.wait_until(lambda: len(gestures) > count_at_switch + 10)
    assert get_reliabilities("/image") == [ReliabilityPolicy.RELIABLE]
    stamps = [get_stamp(gesture) for gesture in gestures]
    assert stamps == list(range(stamps[0], stamps[-1] + 1, PERIOD))


def test_node_finds_compressed_camera_topic(ros):
    _, gestures = ros.start_recognizer()
    publishers = {
        topic: ros.node.create_publisher(
            import_message_class(type_name), topic.replace("image", "image/compressed"), 10
        )
        for topic, type_name in get_topic_types(camera=True, compressed=True).items()
    }
    trial = SimulatedTrial(1, 6, CameraConfig(), rate=20)
    messages = encode_samples(trial.iterate_samples(), trial.profile, [], compressed=True)

    def publish_next_message():
        message = next(messages)
        publishers[message.topic].publish(message.data)
        return gestures and gestures[-1].state == Gesture.OK

    ros.wait_until(publish_next_message)


def test_lifecycle_guards_parameter_changes(ros):
    def set_parameter(name, value):
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        return ros.call_service(SetParameters, "gesture_node/set_parameters", request).results[0]

    node = ros.start_node("gesture_node", autostart=False, camera=False)
    request = DescribeParameters.Request(names=["inputs"])
    (descriptor,) = ros.call_service(
        DescribeParameters, "gesture_node/describe_parameters", request
    ).descriptors
    assert descriptor.description
    assert "buffered or message_filters" in set_parameter("inputs", "other").reason
    assert set_parameter("model", "nowhere").successful
    assert not ros.change_state(id=Transition.TRANSITION_CONFIGURE)
    assert "nowhere: not a model" in ros.read_log(node)
    assert set_parameter("model", "").successful
    assert ros.change_state(id=Transition.TRANSITION_CONFIGURE)
    assert "in use" in set_parameter("threads", 2).reason

    gestures = ros.collect_messages(Gesture, "gesture")
    ros.start_node("sim_robot", camera=False, subscriber_wait=0)
    for _ in range(2):
        gestures.clear()
        assert ros.change_state(id=Transition.TRANSITION_ACTIVATE)
        ros.wait_until(lambda: len(gestures) > 2)
        assert ros.change_state(id=Transition.TRANSITION_DEACTIVATE)
        ros.wait_until(lambda: gestures[-1].state == Gesture.STALE)
    assert ros.change_state(id=Transition.TRANSITION_CLEANUP)
    assert set_parameter("threads", 2).successful


def test_invalid_transitions_fail_and_labels_continue(ros):
    def assert_rejected(state, valid_ids, invalid_labels):
        for transition_id in {*range(9), 10, 11, 12, 30, 60, 97, 255} - valid_ids:
            assert not ros.change_state(id=transition_id)
        for label in [*invalid_labels, "unknown", "transition_success"]:
            assert not ros.change_state(label=label)
        response = ros.call_service(GetState, "gesture_node/get_state", GetState.Request())
        assert response.current_state.label == state

    ros.start_node("sim_robot", camera=False, subscriber_wait=120)
    node, gestures = ros.start_recognizer(camera=False)
    ros.wait_until(lambda: gestures)
    assert_rejected("active", {4, 7}, ["configure", "activate", "cleanup"])
    assert "'configure' is invalid in state active" in ros.read_log(node)
    gesture_count = len(gestures)
    ros.wait_until(lambda: len(gestures) > gesture_count + 5)
    stamps = [get_stamp(gesture) for gesture in gestures]
    assert stamps == list(range(stamps[0], stamps[-1] + 1, PERIOD))

    assert ros.change_state(label="deactivate")
    assert_rejected("inactive", {2, 3, 6}, ["configure", "deactivate"])
    assert ros.change_state(label="cleanup")
    assert_rejected("unconfigured", {1, 5}, ["activate", "deactivate", "cleanup"])
    assert ros.change_state(label="shutdown")
    assert_rejected("finalized", set(), ["configure", "shutdown"])
    node.terminate()
    assert ros.wait_for_exit(node) == 0


@pytest.mark.parametrize(
    ("executable", "parameters", "message"),
    [
        ("gesture_node", {"robot": "r2d2"}, "r2d2: no such file"),
        ("sim_robot", {"transfers": 9}, "parameter transfers: 9 is not valid"),
        ("bag_player", {}, "not a bag"),
    ],
)
def test_node_exits_with_message_on_bad_input(ros, executable, parameters, message):
    process = ros.start_node(executable, **parameters)
    assert ros.wait_for_exit(process) == 1
    assert message in ros.read_log(process)


def test_message_filters_inputs_report_a_missing_package(ros, tmp_path):
    (tmp_path / "message_filters.py").write_text("raise ImportError(name='message_filters')")
    environment = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"}
    node = ros.start_node("gesture_node", environment, inputs="message_filters")
    assert ros.wait_for_exit(node) == 1
    assert "Install ROS 2's message_filters and cv_bridge" in ros.read_log(node)


def test_message_filters_inputs_produce_labels(ros):
    pytest.importorskip("message_filters")
    pytest.importorskip("cv_bridge")
    _, gestures = ros.start_recognizer(inputs="message_filters")
    ros.start_node("sim_robot")
    ros.wait_until(lambda: sum(gesture.state == Gesture.OK for gesture in gestures) > 20)


def test_message_states_match_python_api():
    from kv_gesture_ros.signals.gestures import State

    assert {state.name: getattr(Gesture, state.name) for state in State} == State.__members__
