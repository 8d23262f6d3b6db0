"""Acceptance of motion that resembles the model's task without matching it."""

from pathlib import Path

import numpy as np
import pytest
from helpers import randomize_conventions

from kv_gesture_ros.adaptation import frame_search
from kv_gesture_ros.adaptation.conventions import TaskNotDetectedError, estimate_conventions
from kv_gesture_ros.models.io import load_model
from kv_gesture_ros.sim.trial import SimulatedTrial

TRIAL = SimulatedTrial(20, 2, rate=10, rig=3)


@pytest.fixture(scope="module")
def model():
    """Expects transitions that the peg transfer does not have."""
    bundle = load_model(Path(__file__).parents[1] / "stored/model_pretrained_format_2")
    source = bundle.config.source.model_copy(update={"successors": ((0,),) * 8})
    return bundle._replace(config=bundle.config.model_copy(update={"source": source}))


def test_related_task_is_accepted_only_on_request(model):
    estimate = estimate_conventions(model, [TRIAL], allow_related_task=True)
    assert (estimate.is_related_task, estimate.found.axes) == (True, TRIAL.profile.axes)
    with pytest.raises(TaskNotDetectedError, match="transitions are invalid"):
        estimate_conventions(model, [TRIAL])


def test_related_task_is_rejected_in_an_undeclared_frame(model):
    with pytest.raises(TaskNotDetectedError):
        estimate_conventions(model, [randomize_conventions(TRIAL, 1)], allow_related_task=True)


@pytest.mark.parametrize("left_axis", [(1.0, 0.0, 0.0), (0.0, 0.0, 1.0), (0.6, 0.0, -0.8)])
def test_declared_frame_is_kept_if_the_left_axis_is_misleading(model, monkeypatch, left_axis):
    monkeypatch.setattr(frame_search, "estimate_left_axis", lambda _: np.array(left_axis))
    estimate = estimate_conventions(model, [TRIAL], allow_related_task=True)
    assert estimate.found.axes == TRIAL.profile.axes
