"""`label` on kinematics imports no deep learning framework, and reads a recording once."""

import subprocess
import sys
from pathlib import Path

import pytest

from kv_gesture_ros.cli.app import app
from kv_gesture_ros.recordings.bag import Bag
from kv_gesture_ros.recordings.bag_writer import write_bag
from kv_gesture_ros.recordings.labels.fingerprint import compute_recording_fingerprint
from kv_gesture_ros.recordings.labels.provenance import read_manifest
from kv_gesture_ros.sim.trial import SimulatedTrial

REFINER_MODEL = Path(__file__).parents[1] / "stored/model_refiner"


def write_simulated_bag(path, transfer_count):
    write_bag(SimulatedTrial(3, transfer_count, rate=30), path)
    return path


@pytest.mark.parametrize("model", [[], ["--model", REFINER_MODEL]], ids=["pretrained", "refiner"])
def test_label_runs_without_torch(tmp_path, model):
    bag = write_simulated_bag(tmp_path / "trial", 1)
    code = (
        "import sys; from kv_gesture_ros.cli.app import app; app(standalone_mode=False); "
        "assert not sys.modules.keys() & {'torch', 'timm', 'openvino'}"
    )
    options = ["--out", tmp_path / "out", "--device", "cpu", *model]
    subprocess.run([sys.executable, "-c", code, "label", bag, *options], check=True)
    assert (tmp_path / "out/trial.frames.csv").read_text().count("kinematics_only") > 100


@pytest.mark.parametrize("transfer_count", [1, 3], ids=["under 30 s", "over 30 s"])
def test_label_computes_the_fingerprint_in_the_same_pass(tmp_path, monkeypatch, transfer_count):
    bag = write_simulated_bag(tmp_path / "trial", transfer_count)
    expected, iterate_samples = compute_recording_fingerprint(Bag(bag)), Bag.iterate_tick_samples
    periods = []

    def record_call(self, period, camera):
        periods.append(period)
        return iterate_samples(self, period, camera)

    monkeypatch.setattr(Bag, "iterate_tick_samples", record_call)
    app(["label", str(bag), "--out", str(tmp_path / "out")], standalone_mode=False)
    assert len(periods) == 1
    assert read_manifest(tmp_path / "out" / "trial").recording_fingerprint == expected
