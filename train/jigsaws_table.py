#!/usr/bin/env python3
"""Cross-validate `train` on a JIGSAWS task, with a working and with a faulty camera.

Each fold's model is kept in `--out`, and a run with the same `--out` reuses it.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from options import run_script

from kv_gesture_ros.datasets.sequences import SequenceReader, TickSequence
from kv_gesture_ros.evaluation.metrics import Timeline, build_timeline, compute_stream_metrics
from kv_gesture_ros.models.backbone.embedder import load_shared_backbone
from kv_gesture_ros.models.io import ModelBundle, load_model
from kv_gesture_ros.recordings.base import Recording
from kv_gesture_ros.recordings.discovery import find_recordings
from kv_gesture_ros.signals.gestures import Gesture, State, load_task
from kv_gesture_ros.training.config import StreamingRecipe
from kv_gesture_ros.training.train import train_model
from kv_gesture_ros.training.validation import predict_sequence
from kv_gesture_ros.utils.tables import write_csv

TASK = load_task("jigsaws")
COLUMNS = ("model", "condition", "frame_accuracy", "edit_score", "calibration_error")


def find_trials(directory: Path, subjects: str) -> list[Recording]:
    return [
        trial
        for trial in find_recordings([directory]).values()
        if trial.subject in subjects and trial.has_video and trial.get_ground_truth()
    ]


def predict_timeline(
    model: ModelBundle, trial: Recording, sequence: TickSequence, camera: bool, offline: bool
) -> Timeline:
    rows = predict_sequence(model, sequence, camera, offline)
    gestures = [
        Gesture(stamp, int(row.argmax()), "", row.max(), tuple(row), State.OK, stamp)
        for stamp, row in zip(sequence.stamps.tolist(), rows, strict=True)
    ]
    return build_timeline(gestures, trial.get_ground_truth(), trial.read_frame_stamps())


def shift_camera(embeddings: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """Emulate a pan halfway through the video, by one column of the embedding's `grid`."""
    cells = embeddings.reshape(len(embeddings), -1, *grid).copy()
    halfway = len(cells) // 2
    cells[halfway:, ..., 1:] = cells[halfway:, ..., :-1]
    return cells.reshape(embeddings.shape)


def score_trials(model: ModelBundle, trials: list[Recording]) -> dict[str, list[Timeline]]:
    config = model.config
    reader = SequenceReader(config.period, config.backbone, "auto", use_cache=True)
    sequences = [reader.read_labeled(TASK, trial)[0] for trial in trials]
    backbone = load_shared_backbone(config.backbone, "auto", None)
    black = backbone.embed_image(np.zeros((32, 32, 3), np.uint8))
    timelines = defaultdict(list)
    for index, (trial, sequence) in enumerate(zip(trials, sequences, strict=True)):
        own, other = sequence.embeddings, sequences[index - len(trials) // 2].embeddings
        conditions = {
            "live": own,
            "live without the camera": None,
            "offline": own,
            "offline without the camera": None,
            "black": np.broadcast_to(black, own.shape),
            "frozen halfway": own[np.minimum(np.arange(len(own)), len(own) // 2)],
            "moved halfway": shift_camera(own, config.backbone.grid),
            "another trial's video": np.resize(other, own.shape),
        }
        for name, embeddings in conditions.items():
            camera, offline = embeddings is not None, name.startswith("offline")
            modified = sequence._replace(embeddings=embeddings) if camera else sequence
            timelines[name].append(predict_timeline(model, trial, modified, camera, offline))
    return timelines


def summarize_timelines(model_name: str, timelines: dict[str, list[Timeline]]) -> list[dict]:
    rows = []
    for name, group in timelines.items():
        metrics = compute_stream_metrics(group)
        values = [model_name, name, *(round(metrics[column], 3) for column in COLUMNS[2:])]
        print(*values, sep="\t", flush=True)
        rows.append(dict(zip(COLUMNS, values, strict=True)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path, help="a JIGSAWS task's directory")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--folds", nargs="+", default=["CEH", "BF", "DG"], help="held-out subjects")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, help="train on this many, for a learning curve")
    parser.add_argument("--subjects", default="BCDEFGH", help="all subjects to use")
    options = parser.parse_args()

    trials = find_trials(options.task, options.subjects)
    rows, pooled = [], defaultdict(list)
    for subjects in options.folds:
        directory = options.out / subjects
        if not directory.exists():
            source = [trial for trial in trials if trial.subject not in subjects]
            # Each subject's first trial, then each one's second, and so on.
            source = sorted(source, key=lambda trial: trial.name[-3:])[: options.trials]
            train_model(source, [], directory, TASK, StreamingRecipe(seed=options.seed))
        held_out = [trial for trial in trials if trial.subject in subjects]
        timelines = score_trials(load_model(directory), held_out)
        rows += summarize_timelines(subjects, timelines)
        for name, group in timelines.items():
            pooled[name] += group
    write_csv(options.out / "table.csv", rows + summarize_timelines("all", pooled), COLUMNS)


if __name__ == "__main__":
    run_script(main)
