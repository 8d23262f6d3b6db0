import json

import numpy as np
import pytest
import torch
from helpers import run_command, truncate_recording
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from kv_gesture_ros.adaptation import refiner_adaptation
from kv_gesture_ros.adaptation.refiner_adaptation import adapt_refiner, compute_alignment_weights
from kv_gesture_ros.datasets.sequences import SequenceReader, TickSequence
from kv_gesture_ros.inference.refinement import CameraMonitor
from kv_gesture_ros.models.backbone.embedder import Backbone
from kv_gesture_ros.models.config import BackboneConfig, ModelConfig, RefinerConfig
from kv_gesture_ros.models.io import load_model
from kv_gesture_ros.models.refiner import Refiner
from kv_gesture_ros.preprocessing.pose_features import (
    PoseFeatureExtractor,
    RunningMean,
    to_rotation_matrices,
)
from kv_gesture_ros.recognizer import Recognizer
from kv_gesture_ros.recordings.bag import Bag
from kv_gesture_ros.recordings.bag_writer import write_bag
from kv_gesture_ros.signals.gestures import load_task
from kv_gesture_ros.sim.trial import SimulatedTrial
from kv_gesture_ros.training.refiner_trainer import fit_camera_monitor, fit_input_statistics
from kv_gesture_ros.training.streaming_run import extract_first_stage
from kv_gesture_ros.training.validation import predict_sequence, select_held_out

TASK = load_task("peg_transfer")
BACKBONE = BackboneConfig(image_size=64, grid=(1, 2), depth=0.4, frame_stride=2)
RECIPE = {
    "steps": 4,
    "crop": 32,
    "backbone": BACKBONE.model_dump(),
    "refiner": {"crop": 32, "network": {"members": 1, "hidden": 8, "components": 4}},
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, video_bag):
    """Holds `bags`, a recipe, and the `model` trained on them and on `video_bag`."""
    directory = tmp_path_factory.mktemp("refiner")
    for seed in (2, 3, 4):
        trial = truncate_recording(SimulatedTrial(seed, 1, rate=20), 10 + seed)
        write_bag(trial, directory / "bags" / f"trial{seed}")
    (directory / "recipe.yaml").write_text(json.dumps(RECIPE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KV_GESTURE_CACHE", str(directory / "cache"))
        run_training(directory, directory / "model", video_bag)
    return directory


def run_training(workspace, output_directory, *arguments):
    options = ["--recipe", workspace / "recipe.yaml", "--out", output_directory]
    assert run_command("train", workspace / "bags", *arguments, *options) == 0
    return load_model(output_directory)


def label_recording(model, recording, **options):
    gestures = Recognizer(model, device="cpu").label(recording, **options)
    return np.array([gesture.probabilities for gesture in gestures])


def create_random_walk(rng, tick_count):
    states = np.sin(rng.normal(0, 0.1, (tick_count, 2, 4)).cumsum(axis=0)) * 0.02
    return states, Rotation.from_rotvec(40 * states[..., :3].reshape(-1, 3))


def test_pose_features_ignore_batching_tool_frame_and_origin():
    rng = np.random.default_rng(0)
    states, rotations = create_random_walk(rng, 80)
    matrices = rotations.as_matrix().reshape(-1, 2, 3, 3)
    expected = PoseFeatureExtractor().extract_features(states, matrices)
    states[..., :3] += rng.normal(size=(2, 3))
    matrices = matrices @ Rotation.random(2, 0).as_matrix()
    extractor = PoseFeatureExtractor()
    blocks = np.split(np.arange(80), [1, 2, 40])
    actual = np.vstack([extractor.extract_features(states[i], matrices[i]) for i in blocks])
    assert actual == pytest.approx(expected, abs=1e-8)
    without_rotation = PoseFeatureExtractor().extract_features(states, matrices[:1].repeat(80, 0))
    assert np.abs(without_rotation - expected).max() > 1


def test_rotation_matrices_and_running_mean_match_scipy():
    rng = np.random.default_rng(0)
    quaternions = rng.normal(size=(50, 4))
    expected = Rotation.from_quat(quaternions).as_matrix()
    assert to_rotation_matrices(quaternions) == pytest.approx(expected)
    assert to_rotation_matrices(np.zeros(4)) == pytest.approx(np.eye(3))
    values = rng.normal(size=(100, 2))
    sums, counts = (lfilter([1], [1, -0.8], x, axis=0) for x in (values, np.ones((100, 1))))
    assert RunningMean(5).update_mean(values) == pytest.approx(sums / counts)


def test_camera_is_trusted_only_while_it_shows_the_motion():
    rng = np.random.default_rng(0)
    mixing = rng.normal(0, 50, (8, 32))
    states, _ = create_random_walk(rng, 3000)
    embeddings = states.reshape(-1, 8) @ mixing + rng.normal(0, 0.3, (3000, 32))
    sequence = TickSequence.from_states(states[:2000], np.zeros(2000, int))._replace(
        embeddings=embeddings[:2000].astype(np.float16),
        frame_rows=np.arange(2000),
        orientations=np.tile([0.0, 0, 0, 1], (2000, 2, 1)),
    )
    config = ModelConfig(task=TASK, refiner=RefinerConfig(components=16), embedding_width=32)
    refiner = Refiner(config).requires_grad_(False)
    fit_input_statistics(refiner, [sequence])
    fit_camera_monitor(refiner, [sequence])

    def compute_trust(video):
        monitor = CameraMonitor(refiner.create_numpy_backend())
        return monitor.process_images(states[2000:], list(video)).trust

    assert compute_trust(embeddings[2000:])[100:].min() == 1
    assert compute_trust(embeddings[2000:] + 5)[100:].min() == 1, "another appearance"
    assert compute_trust(np.ones((1000, 32))).max() == 0, "black or frozen"
    frozen_trust = compute_trust(embeddings[np.arange(2000, 3000).clip(max=2500)])
    assert (frozen_trust[500], frozen_trust[511:].max()) == (1, 0)
    assert compute_trust([None] * 1000).max() == 0
    assert compute_trust(embeddings[:1000]).mean() < 0.15, "unrelated"


@pytest.mark.parametrize("offline", [False, True])
def test_recognizer_uses_the_camera_as_validation_does(workspace, video_bag, offline):
    model, bag = load_model(workspace / "model"), Bag(video_bag)
    (sequence,) = SequenceReader(model.config.period, BACKBONE, "cpu").read_unlabeled(bag)
    assert len(sequence.embeddings) == pytest.approx(len(sequence.ids) / 2, abs=2)
    actual = label_recording(model, bag, offline=offline)
    assert actual == pytest.approx(predict_sequence(model, sequence, offline=offline), abs=1e-3)
    assert np.abs(actual - label_recording(model, bag, offline=offline, camera=False)).max() > 0.01


def test_model_without_images_equals_model_trained_without_camera(workspace, video_bag, tmp_path):
    model = run_training(workspace, tmp_path / "model", video_bag, "--no-camera")
    assert model.config.backbone is None
    actual = label_recording(workspace / "model", Bag(video_bag), camera=False)
    assert actual == pytest.approx(label_recording(model, Bag(video_bag)), abs=1e-4)


def test_second_run_reads_embeddings_from_the_cache(workspace, video_bag, tmp_path, monkeypatch):
    monkeypatch.setenv("KV_GESTURE_CACHE", str(workspace / "cache"))
    monkeypatch.setattr(Backbone, "embed_image", lambda *_: pytest.fail("cache miss"))
    actual = run_training(workspace, tmp_path / "model", video_bag).network.state_dict()
    expected = load_model(workspace / "model").network.state_dict()
    assert all(torch.equal(actual[name], expected[name]) for name in expected)


def test_initial_model_is_scored_only_on_new_recordings(workspace, tmp_path, trial, caplog):
    options = ["--model", workspace / "model", "--no-camera"]
    model = run_training(workspace, tmp_path / "same", *options)
    assert model.config.trained_on["held_out_frame_accuracy"] == {}
    write_bag(trial, tmp_path / "new_trial")
    model = run_training(workspace, tmp_path / "more", tmp_path / "new_trial", *options)
    scores = model.config.trained_on["held_out_frame_accuracy"]
    assert list(scores) == ["initial model", "live", "offline"]
    assert "afterward: new_trial." in caplog.text
    assert f"initial model {scores['initial model']}%, live {scores['live']}%" in caplog.text


def test_initial_model_of_another_task_provides_the_recurrent_weights(workspace, tmp_path):
    gestures = [*TASK.gestures, "drop"]
    (tmp_path / "task.yaml").write_text(json.dumps({"name": "other", "gestures": gestures}))
    options = ["--model", workspace / "model", "--task", tmp_path / "task.yaml", "--seed", 5]
    config, network = run_training(workspace, tmp_path / "model", *options)
    assert list(config.task.gestures) == gestures
    initial_weights = load_model(workspace / "model").network.state_dict()
    for name in ("recurrent.weight_hh_l0", "refiner.members.0.recurrent.weight_hh_l0"):
        pair = network.state_dict()[name].flatten(), initial_weights[name].flatten()
        assert torch.cosine_similarity(*pair, dim=0) > 0.9


@pytest.mark.parametrize("camera", [False, True])
def test_adaptation_trains_camera_members_only_with_video(
    workspace, video_bag, camera, monkeypatch
):
    monkeypatch.setattr(refiner_adaptation, "STEP_COUNT", 3)
    initial = load_model(workspace / "model")
    reader = SequenceReader(initial.config.period, BACKBONE if camera else None, "cpu")
    sequences = reader.read_unlabeled(Bag(video_bag))
    adapted = adapt_refiner(initial, extract_first_stage(initial), sequences, torch.device("cpu"))
    assert adapted.config == initial.config
    before, after = (model.network.refiner.members for model in (initial, adapted))
    assert not torch.equal(before[0].causal_head.weight, after[0].causal_head.weight)
    assert torch.equal(before[1].visual[0].weight, after[1].visual[0].weight) != camera


@pytest.mark.parametrize("seed", range(3))
def test_alignment_restores_source_frequencies_and_keeps_idle_time(seed):
    probabilities = np.random.default_rng(seed).dirichlet([3, 4, 1, 0.2, 1], 500)
    weighted = probabilities * compute_alignment_weights([probabilities], (0.2, 0.2, 0.2, 0.4, 0))
    idle, *actual = (weighted / weighted.sum(axis=1, keepdims=True)).mean(axis=0)
    assert idle == pytest.approx(probabilities[:, 0].mean(), abs=0.01)
    assert np.divide(actual, 1 - idle) == pytest.approx([0.25, 0.25, 0.5, 0], abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_held_out_recordings_are_whole_subjects_or_a_fifth(seed):
    subjects = list("AAAABBBBCCCCDDDDEEEE")
    selected = select_held_out(subjects, [True] * 20, seed)
    assert len(selected) == 4
    assert len({subjects[index] for index in selected}) == 1
    assert len(select_held_out(["A"] * 10, [True] * 10, seed)) == 2
    assert len(select_held_out(["A", "B"], [True] * 2, seed)) == 1
    assert select_held_out(["A"], [True], seed) == set()
