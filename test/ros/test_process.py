"""The node's process: signals, cleanup and missing dependencies."""

import signal
import time
from pathlib import Path

import pytest
from harness import NodeHarness, get_stamped_ids
from helpers import (
    add_solid_color_images,
)
from robots import (
    create_messages,
)

from kv_gesture_ros.msg import Gesture


def has_sigterm_handler(process):
    caught_mask = Path(f"/proc/{process.pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(caught_mask, 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.parametrize(
    ("signal_number", "delay"),
    [(signal.SIGTERM, 0.5), (signal.SIGINT, 2.0), (signal.SIGINT, "busy")],
)
def test_node_exits_within_two_seconds_of_signal(ros, samples, signal_number, delay):
    if delay == "busy":
        harness, messages = NodeHarness(ros), create_messages(add_solid_color_images(samples))
        ros.connect_publishers(messages)
        ros.play_messages(messages, 30)
        node = harness.node
    else:
        node = ros.start_node("gesture_node")
        ros.wait_until(lambda: has_sigterm_handler(node))  # the interpreter has started
        time.sleep(delay)
    node.send_signal(signal_number)
    node.send_signal(signal_number)
    assert ros.wait_for_exit(node, 2) == 0
    if delay == "busy":
        ros.wait_until(lambda: harness.gestures[-1].state == Gesture.STALE, 5)


def test_node_removes_its_shared_memory_on_exit(ros):
    node, _ = ros.start_recognizer(camera=False)
    locks = [link.resolve() for link in Path(f"/proc/{node.pid}/fd").iterdir()]
    segments = [path for path in locks if path.match("/dev/shm/fast*_el")]
    node.terminate()
    assert ros.wait_for_exit(node, 2) == 0
    assert segments
    assert [path for path in segments if path.exists()] == []


def test_node_runs_on_kinematics_without_hub(ros, tmp_path, samples, expected):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    harness = NodeHarness(ros, environment=offline)
    assert "cannot be loaded" in ros.read_log(harness.node)
    ros.connect_publishers(create_messages(samples))
    assert get_stamped_ids(harness.label_messages(create_messages(samples))) == expected


def test_node_reports_missing_torch(ros, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    node = ros.start_node("gesture_node")
    assert ros.wait_for_exit(node) == 1
    assert "has no module torch. Activate the environment" in ros.read_log(node)
