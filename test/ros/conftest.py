import itertools
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import InMemoryRecording, truncate_recording

collect_ignore_glob = [] if find_spec("rclpy") else ["*.py"]
# Test runs that share a machine set different ranges.
FIRST_DOMAIN_ID = int(os.environ.get("KV_GESTURE_TEST_DOMAIN_ID", "60"))
DOMAIN_COUNT = 25
_domains = itertools.count(os.getpid())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "ros" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("dds"))


@pytest.fixture
def ros(tmp_path, monkeypatch):
    from graph import Graph

    profile = Path(__file__).parents[2] / "config/dds/loopback.xml"
    if Path(os.environ.get("FASTDDS_DEFAULT_PROFILES_FILE", "")).resolve() != profile.resolve():
        pytest.fail(
            "Run `. scripts/loopback` first, or scripts/test, to keep traffic on this machine."
        )
    monkeypatch.setenv("ROS_DOMAIN_ID", str(FIRST_DOMAIN_ID + next(_domains) % DOMAIN_COUNT))
    graph = Graph(tmp_path)
    yield graph
    graph.close()


@pytest.fixture(scope="module")
def samples(trial):
    return list(truncate_recording(trial, 15).iterate_samples())


@pytest.fixture(scope="module")
def expected(recognizer, samples):
    return [(gesture.stamp, gesture.id) for gesture in recognizer.label(InMemoryRecording(samples))]
