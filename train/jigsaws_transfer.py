#!/usr/bin/env python3
"""Score a model on another JIGSAWS task, before and after `adapt` without that task's labels.

The adapted model is kept in `--out`, and a run with the same `--out` reuses it.
"""

import argparse
from pathlib import Path

from jigsaws_table import COLUMNS, TASK, find_trials, predict_timeline, summarize_timelines
from options import run_script

from kv_gesture_ros.adaptation.adapting import adapt_model
from kv_gesture_ros.adaptation.summary import format_adaptation_summary
from kv_gesture_ros.datasets.sequences import SequenceReader
from kv_gesture_ros.evaluation.metrics import Timeline
from kv_gesture_ros.models.io import ModelBundle, load_model
from kv_gesture_ros.recordings.base import Recording
from kv_gesture_ros.utils.tables import write_csv


def score_trials(model: ModelBundle, trials: list[Recording]) -> dict[str, list[Timeline]]:
    config = model.config
    reader = SequenceReader(config.period, config.backbone, "auto", use_cache=True)
    timelines = {"live": [], "live without the camera": []}
    for trial in trials:
        converted = trial.replace_profile(config.resolve_profile(trial.profile))
        (sequence,) = reader.read_labeled(TASK, converted)
        for name, group in timelines.items():
            group.append(predict_timeline(model, trial, sequence, name == "live", offline=False))
    return timelines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path, help="the target task's directory")
    parser.add_argument("--model", type=Path, required=True, help="trained on the source task")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--subjects", default="BCDEFGH")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    trials, adapted = find_trials(options.task, options.subjects), options.out / "adapted"
    if not adapted.exists():
        adaptation = adapt_model(trials, adapted, options.model, seed=options.seed)
        print(format_adaptation_summary(adaptation))
    rows = []
    for name, directory in {"source only": options.model, "adapted": adapted}.items():
        rows += summarize_timelines(name, score_trials(load_model(directory), trials))
    write_csv(options.out / "table.csv", rows, COLUMNS)


if __name__ == "__main__":
    run_script(main)
