"""The installed executables as real processes, and a node that communicates with them."""

import os
import subprocess
import time
from pathlib import Path

import rclpy
from ament_index_python import get_package_prefix
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy

from kv_gesture_ros.ros.conversions import import_message_class
from kv_gesture_ros.signals.messages import stamp_of


class Graph:
    def __init__(self, log_directory):
        rclpy.init(args=[])
        self.node = rclpy.create_node("test")
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._logs, self._log_directory = {}, log_directory
        self._publishers, self._clients = {}, {}

    def start_node(self, executable, environment=None, remappings=(), **parameters):
        directory = Path(get_package_prefix("kv_gesture_ros"), "lib/kv_gesture_ros")
        options = [
            argument
            for name, value in parameters.items()
            for argument in ("-p", f"{name}:={value}")
        ]
        options += [argument for rule in remappings for argument in ("-r", rule)]
        log = self._log_directory / f"{executable}_{len(self._logs)}.log"
        with log.open("w") as file:
            command = [directory / executable, "--ros-args", *options]
            env = os.environ | (environment or {})
            process = subprocess.Popen(
                command, stdout=file, stderr=file, cwd=self._log_directory, env=env
            )
        self._logs[process] = log
        return process

    def start_recognizer(self, **parameters):
        """Start `gesture_node` and wait until it is active and discovered."""
        from kv_gesture_ros.msg import Gesture

        process = self.start_node("gesture_node", **parameters)
        gestures = self.collect_messages(Gesture, "gesture")

        def is_active():
            assert process.poll() is None, self.read_log(process)
            return "Active" in self.read_log(process) and self.node.count_publishers("gesture")

        self.wait_until(is_active, 300)
        return process, gestures

    def read_log(self, process):
        return self._logs[process].read_text()

    def collect_messages(self, message_type, topic, qos=2000):
        received = []
        self.node.create_subscription(message_type, topic, received.append, qos)
        return received

    def create_publishers(self, messages, reliability=ReliabilityPolicy.RELIABLE):
        """Create a publisher for each topic of `messages`, replacing any existing one."""
        for topic, type_name in {m.topic: m.type for m in messages}.items():
            if topic in self._publishers:
                self.node.destroy_publisher(self._publishers[topic])
            qos = QoSProfile(depth=2000, reliability=reliability)
            self._publishers[topic] = self.node.create_publisher(
                import_message_class(type_name), topic, qos
            )

    def connect_publishers(self, messages, reliability=ReliabilityPolicy.RELIABLE):
        self.create_publishers(messages, reliability)
        self.wait_for_subscribers(messages)

    def wait_for_subscribers(self, messages):
        publishers = [self._publishers[topic] for topic in {m.topic for m in messages}]
        self.wait_until(lambda: all(publisher.get_subscription_count() for publisher in publishers))
        self.spin_for_duration(0.7)  # a publisher counts a match before its subscriber does

    def play_messages(self, messages, rate=5.0):
        """Publish at `rate` times the recorded speed, with gaps limited to 1 s."""
        due, previous = time.monotonic(), messages[0].time
        for message in messages:
            due += min(max(message.time - previous, 0) / 1e9, 1.0) / rate
            previous = message.time
            while (remaining_s := due - time.monotonic()) > 0:
                self._executor.spin_once(timeout_sec=remaining_s)
            self._publishers[message.topic].publish(message.data)

    def spin_for_duration(self, seconds):
        end = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() > end)

    def call_service(self, service_type, name, request):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_type, name)
        client = self._clients[name]
        self.wait_until(client.service_is_ready)
        future = client.call_async(request)
        self.wait_until(future.done)
        return future.result()

    def change_state(self, **transition):
        """Request a transition of `gesture_node` by `id` or `label`, and return its success."""
        request = ChangeState.Request(transition=Transition(**transition))
        return self.call_service(ChangeState, "gesture_node/change_state", request).success

    def wait_until(self, condition, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < deadline, "\n".join(map(self.read_log, self._logs))
            self._executor.spin_once(timeout_sec=0.02)

    def wait_for_exit(self, process, timeout_s=60):
        self.wait_until(lambda: process.poll() is not None, timeout_s)
        assert "Traceback" not in self.read_log(process)
        return process.returncode

    def close(self):
        for process in self._logs:
            stop_process(process)
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.shutdown()


def stop_process(process):
    """Prefer SIGTERM: a killed process leaves shared memory that can crash later participants."""
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()


def get_stamp(message):
    return stamp_of(message.header.stamp)
