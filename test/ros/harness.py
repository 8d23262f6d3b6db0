"""A node in another process, with helpers to feed it and compare its labels."""

from diagnostic_msgs.msg import DiagnosticArray
from graph import get_stamp

from kv_gesture_ros.msg import Gesture
from kv_gesture_ros.signals.samples import NS_PER_SECOND
from kv_gesture_ros.sim.trial import DEFAULT_START_NS


class NodeHarness:
    """A running node and the messages received from it."""

    def __init__(self, ros, **parameters):
        self.ros = ros
        # A busy test machine must make the node late, and not make it drop images.
        self.node, self.gestures = ros.start_recognizer(**{"max_frame_wait": 60} | parameters)
        self.reports = ros.collect_messages(DiagnosticArray, "/diagnostics")

    def label_messages(self, messages, rate=5.0):
        """Play `messages`, and return the gestures up to the `stale` that follows."""
        self.gestures.clear()
        self.ros.play_messages(messages, rate)
        self.ros.wait_until(
            lambda: len(self.gestures) > 1 and self.gestures[-1].state == Gesture.STALE
        )
        return self.gestures[:-1]

    def wait_for_status(self, text, messages=None):
        """Repeat `messages` until the diagnostics and the log both contain `text`."""
        self.reports.clear()

        def is_reported():
            if messages:
                self.ros.play_messages(messages, 1.0)
            reported = any(text in report.status[0].message for report in self.reports)
            return reported and text in self.ros.read_log(self.node)

        self.ros.wait_until(is_reported)
        return next(r.status[0] for r in self.reports if text in r.status[0].message)

    def read_diagnostic_values(self):
        self.reports.clear()
        self.ros.wait_until(lambda: len(self.reports) > 1)
        return {entry.key: entry.value for entry in self.reports[-1].status[0].values}


def get_stamped_ids(gestures):
    return [(g.stamp if hasattr(g, "stamp") else get_stamp(g), g.id) for g in gestures]


def slice_samples(samples, first, last):
    return [s for s in samples if first <= (s.stamp - DEFAULT_START_NS) / NS_PER_SECOND < last]
