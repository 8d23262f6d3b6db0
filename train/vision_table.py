#!/usr/bin/env python3
"""Measure the accuracy gain from an adapted camera and the loss from invalid synthetic video."""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle, groupby, islice
from pathlib import Path

import numpy as np
from altered import TransformedRecording, compute_timelines
from numpy.typing import NDArray
from options import run_script
from subjects import ROBOTS, find_subject_trials

from kv_gesture_ros.adaptation.adapting import adapt_model
from kv_gesture_ros.evaluation.metrics import Timeline
from kv_gesture_ros.recognizer import Recognizer
from kv_gesture_ros.recordings.base import Recording
from kv_gesture_ros.signals.samples import NS_PER_SECOND, Arm, Frame, Jaw, RgbImage, Sample
from kv_gesture_ros.sim.trial import DEFAULT_START_NS, CameraConfig, SimulatedTrial
from kv_gesture_ros.utils.tables import print_table, write_csv

FIRST_SEED, ADAPTATION_MINUTES = 7_000_000, 10
CONTROL_TRIAL_COUNT = 4  # for the rows that check for degradation
LOW_CONFIDENCE = 0.75
RECOVERY_DURATION_S = 3.0


def simulate_session(seeds: Iterator[int], rig: int, minutes: float) -> list[SimulatedTrial]:
    trials: list[SimulatedTrial] = []
    while sum(trial.end - DEFAULT_START_NS for trial in trials) < 60 * minutes * NS_PER_SECOND:
        trials.append(
            SimulatedTrial(next(seeds), 2, CameraConfig(look="theatre", fps=5), 20, rig=rig)
        )
    return trials


def remove_jaw_signal(samples: Iterator[Sample]) -> Iterator[Sample]:
    return (s._replace(opening=0.0) if isinstance(s, Jaw) else s for s in samples)


def replace_video(images: list[RgbImage], samples: Iterator[Sample]) -> Iterator[Sample]:
    """Replace the video with `images`, cycled at 1 Hz."""
    image_cycle, next_stamp = cycle(images), 0
    for sample in (sample for sample in samples if not isinstance(sample, Frame)):
        if sample.stamp >= next_stamp:
            next_stamp = sample.stamp + NS_PER_SECOND
            yield Frame(sample.stamp, next(image_cycle).copy)
        yield sample


def create_invalid_videos(recording: Recording) -> dict[str, list[RgbImage]]:
    def sample_images(recording: Recording, image_count: int) -> list[RgbImage]:
        frames = (sample for sample in recording.iterate_samples() if isinstance(sample, Frame))
        return [frame.pixels() for frame in islice(frames, 0, 5 * image_count, 5)]

    noise = np.random.default_rng(0).integers(0, 256, (20, 240, 320, 3), np.uint8)
    return {
        "black": [noise[0] * 0],
        "noise": list(noise),
        "unrelated": sample_images(SimulatedTrial(FIRST_SEED - 1, 2, CameraConfig(fps=5)), 60),
        "frozen": sample_images(recording, 15)[-1:],
        "unsynchronized": sample_images(recording, 60),
    }


def find_failed_grasps(trial: SimulatedTrial, timeline: Timeline) -> NDArray[np.bool_]:
    """Mask the frames during and just after a jaw closure without a grasp."""
    scene_state, times = trial.scene_state, (timeline.stamps - DEFAULT_START_NS) / NS_PER_SECOND
    mask = np.zeros(len(times), bool)
    for arm in Arm:
        grips = [grip.time for grip in scene_state.grip_events if grip.holder is arm]
        for closed, rows in groupby(
            enumerate(scene_state.jaw_openings[arm] < 0.5), lambda row: row[1]
        ):
            start, end = scene_state.times[[row for row, _ in rows]][[0, -1]]
            if closed and start > 0 and not any(start <= time <= end for time in grips):
                mask |= (start <= times) & (times <= end + RECOVERY_DURATION_S)
    return mask


def compute_accuracy(
    timelines: list[Timeline], masks: list[NDArray[np.bool_]] | None = None
) -> float:
    pairs = zip(timelines, masks or [timeline.true_ids > 0 for timeline in timelines], strict=True)
    return 100 * float(
        np.concatenate([(t.predicted_ids == t.true_ids)[mask] for t, mask in pairs]).mean()
    )


def measure_degradation(
    name: str, model: Path | None, trials: list[Recording], cameras: dict[str, list[RgbImage]]
) -> Iterator[dict[str, object]]:
    recognizer = Recognizer(model)
    without_camera = compute_accuracy(compute_timelines(recognizer, trials, camera=False))
    for camera, images in cameras.items():
        transformed = [
            TransformedRecording(trial, partial(replace_video, images)) for trial in trials
        ]
        with_camera = compute_accuracy(compute_timelines(recognizer, transformed))
        yield {
            "case": name,
            "frames": f"all, {camera} video",
            "without": without_camera,
            "with": with_camera,
        }


def measure_gain(
    name: str, model: Path, trials: list[SimulatedTrial], recorded: list[Recording]
) -> Iterator[dict[str, object]]:
    recognizer = Recognizer(model)
    without_camera, with_camera = (
        compute_timelines(recognizer, recorded, camera) for camera in (False, True)
    )
    subsets = {
        "all": [timeline.true_ids > 0 for timeline in without_camera],
        "low confidence": [
            (t.true_ids > 0) & (t.probabilities.max(axis=1) < LOW_CONFIDENCE)
            for t in without_camera
        ],
        "failed grasps": list(map(find_failed_grasps, trials, without_camera)),
    }
    for subset, masks in subsets.items():
        fraction = sum(mask.sum() for mask in masks) / sum(mask.sum() for mask in subsets["all"])
        scores = {
            "without": compute_accuracy(without_camera, masks),
            "with": compute_accuracy(with_camera, masks),
        }
        yield {"case": name, "frames": f"{subset} ({fraction:.0%})"} | scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rig", type=int, default=FIRST_SEED)
    parser.add_argument("--desk", type=Path, help="also pair its kinematics with invalid video")
    options = parser.parse_args()

    seeds, rows = count(FIRST_SEED), list[dict[str, object]]()
    adaptation_trials, test_trials = (
        simulate_session(seeds, options.rig, minutes)
        for minutes in (ADAPTATION_MINUTES, 2 * ADAPTATION_MINUTES)
    )
    cameras = create_invalid_videos(adaptation_trials[0])
    trials_with_jaws: list[Recording] = list(test_trials)
    trials_without_jaws: list[Recording] = [
        TransformedRecording(trial, remove_jaw_signal) for trial in test_trials
    ]
    with_jaws, no_jaws = options.out / "with_jaws", options.out / "no_jaws"
    adapt_model(list(adaptation_trials), with_jaws)
    adapt_model(
        [TransformedRecording(trial, remove_jaw_signal) for trial in adaptation_trials], no_jaws
    )
    rows += measure_gain("no jaw sensor", no_jaws, test_trials, trials_without_jaws)
    rows += measure_gain(
        "jaw sensor fails after adaptation", with_jaws, test_trials, trials_without_jaws
    )
    rows += measure_gain(
        "jaw sensor works",
        with_jaws,
        test_trials[:CONTROL_TRIAL_COUNT],
        trials_with_jaws[:CONTROL_TRIAL_COUNT],
    )
    rows += measure_degradation(
        "no jaw sensor", no_jaws, trials_without_jaws[:CONTROL_TRIAL_COUNT], cameras
    )
    for robot in ROBOTS if options.desk else ():
        trials = find_subject_trials(options.desk, robot, ("S6",))[:CONTROL_TRIAL_COUNT]
        rows += measure_degradation(f"shipped, {robot}", None, trials, cameras)
    write_csv(options.out / "vision.csv", rows)
    print_table("Frame accuracy without and with the camera (synthetic video)", rows)


if __name__ == "__main__":
    run_script(main)
