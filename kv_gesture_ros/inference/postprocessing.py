"""Calibration, hysteresis, event evidence and monitoring of the network's predictions."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit
from threadpoolctl import ThreadpoolController

from kv_gesture_ros.errors import InputError
from kv_gesture_ros.inference.convention_monitor import ConventionMonitor, StateCorrection
from kv_gesture_ros.inference.events import EventEvidence
from kv_gesture_ros.inference.predictors import Predictor, StepEmbeddings, StreamingPredictor
from kv_gesture_ros.inference.refinement import RefinerPredictor
from kv_gesture_ros.models.auxiliary import ONSET_AGE_SCALE_TICKS, AuxiliaryOutput
from kv_gesture_ros.models.config import StreamingNetworkConfig
from kv_gesture_ros.models.io import Model
from kv_gesture_ros.models.numpy_backend import NumpyBackend
from kv_gesture_ros.models.streaming_graph import MISSING_NON_CAUSAL_HEAD
from kv_gesture_ros.preprocessing.extractors import FeatureExtractor, create_feature_extractor
from kv_gesture_ros.preprocessing.invariant_features import InvariantFeatureExtractor
from kv_gesture_ros.preprocessing.steps import Step
from kv_gesture_ros.preprocessing.streaming_features import clip_jaws
from kv_gesture_ros.signals.events import EventArm
from kv_gesture_ros.signals.faults import Fault, FaultCode
from kv_gesture_ros.signals.gestures import NONE_ID
from kv_gesture_ros.signals.samples import FloatArray

DEBOUNCE_TICKS = 3  # shorter runs are not counted as transitions
TRANSITION_WINDOW = 20  # transitions
DEGRADE_THRESHOLD, RECOVER_THRESHOLD = 6, 3  # invalid transitions in the window
TRANSITION_FAULT = Fault(
    FaultCode.INVALID_TRANSITIONS,
    "the gestures come out of order, so confidences are lowered.",
    "If this is the model's task, the profile's `axes`, `jaw` or `bases` are wrong; "
    "`kv-gesture adapt` finds the first two.",
)

STILL_TICKS = 18  # after this many without motion, the prediction is held
# With `mdok-stream-1`, the prediction is `none` until x, y, z or a jaw changes by this much.
INITIAL_MOTION_THRESHOLD = (0.001, 0.001, 0.001, 0.1)
DEGRADED_CONFIDENCE_WEIGHT = 0.3  # of the prediction, mixed with a uniform distribution

Probabilities = tuple[float, ...]


class TransitionMonitor:
    """Detects, with hysteresis, a high rate of transitions that are rare in the source domain."""

    def __init__(self, successors: tuple[tuple[int, ...], ...]) -> None:
        self.is_degraded = False
        self._successors = successors
        self._is_invalid: deque[bool] = deque(maxlen=TRANSITION_WINDOW)
        self._id = self._debounced_id = NONE_ID
        self._run_length = 0

    def add_label(self, gesture_id: int) -> None:
        """Update `is_degraded` with the next tick's `gesture_id`."""
        self._id, self._run_length = (
            gesture_id,
            self._run_length + 1 if gesture_id == self._id else 1,
        )
        if self._run_length != DEBOUNCE_TICKS or gesture_id in (NONE_ID, self._debounced_id):
            return
        if self._successors and self._successors[self._debounced_id]:
            self._is_invalid.append(gesture_id not in self._successors[self._debounced_id])
            invalid_count = sum(self._is_invalid)
            self.is_degraded = (
                invalid_count > RECOVER_THRESHOLD
                if self.is_degraded
                else invalid_count >= DEGRADE_THRESHOLD
            )
        self._debounced_id = gesture_id


class GestureClassifier:
    """Maps steps to calibrated probabilities.

    It always runs on the CPU: for a network of this size, GPU launch overhead exceeds the
    computation.

    Attributes:
        event_evidence: For each step of the last call, the auxiliary head's evidence for its
            label, or None if the model has no such head.
        last_fault: The most recent value of `fault` other than None, since the last reset.
    """

    _initial_states: FloatArray | None  # None after the first motion
    _kinematic_predictor: StreamingPredictor | None
    _predictor: Predictor
    _id: int
    _probabilities: Probabilities

    def __init__(self, model: Model) -> None:
        config = self._config = model.config
        self._backend, self._torch_predictor = NumpyBackend(model.weights), None
        is_streaming = isinstance(config.network, StreamingNetworkConfig)
        if config.watcher or not is_streaming:
            from kv_gesture_ros.inference.torch_predictors import TorchPredictor  # slow import

            self._torch_predictor = TorchPredictor(model)
        self._thread_pools = _find_blas_thread_pools()
        self.none_probabilities = (1.0,) + (0.0,) * (len(self._config.task.gestures) - 1)
        # A model with an auxiliary head names the wrong convention, so it needs no such monitor.
        source = None if self._config.auxiliary_head else self._config.source
        self._successors = source.successors if source else ()
        self.reset()

    def reset(self) -> None:
        """Return to causal mode and clear the estimated conventions and the faults."""
        self._is_offline = False
        self._extractor = create_feature_extractor(self._config.features)
        self._transition_monitor = TransitionMonitor(self._successors)
        self._convention_monitor = ConventionMonitor()
        self.event_evidence: list[EventEvidence | None] = []
        self.last_fault: Fault | None = None

    @property
    def fault(self) -> Fault | None:
        """Why the declared conventions appear to be wrong at present, if they do."""
        if self._transition_monitor.is_degraded:
            return TRANSITION_FAULT
        return self._convention_monitor.find_fault(self._extractor.estimator)

    @property
    def state_correction(self) -> StateCorrection:
        """The estimated unit and jaw polarity, relative to the profile."""
        return self._convention_monitor.estimate_correction(self._extractor.estimator)

    def enable_offline_mode(self) -> None:
        """Use the non-causal head until `reset`. Each call must then pass whole sequences.

        Raises:
            InputError: If the model has no non-causal head.
        """
        network = self._config.network
        if not (isinstance(network, StreamingNetworkConfig) and network.hindsight):
            raise InputError(f"--offline: {MISSING_NON_CAUSAL_HEAD}")
        self._is_offline = True

    def predict_probabilities(
        self, steps: Sequence[Step], embeddings: StepEmbeddings
    ) -> list[Probabilities]:
        """Classify the next steps. In causal mode the result is independent of the batching.

        Args:
            steps: Consecutive steps, possibly of several sequences.
            embeddings: The image embedding of each step, or None.

        Returns:
            The class probabilities of each step.
        """
        starts = [index for index, step in enumerate(steps) if step.is_sequence_start or not index]
        result, self.event_evidence = [], []
        for start, end in pairwise([*starts, len(steps)]):
            if steps[start].is_sequence_start:
                self._start_sequence(steps[start])
            # Extra threads give no speedup, and busy-wait on cores that the backbone needs.
            with self._thread_pools.limit(limits=1):
                scores = self._predictor.predict_log_probabilities(
                    steps[start:end], embeddings[start:end]
                )
            is_held = self._find_held_steps(steps[start:end])
            probabilities = self._calibrate_scores(scores, is_held)
            auxiliary = self._kinematic_predictor and self._kinematic_predictor.auxiliary
            if auxiliary:
                self.event_evidence += self._read_auxiliary(auxiliary, probabilities, is_held)
            else:
                self.event_evidence += [None] * len(probabilities)
            result += probabilities
        self.last_fault = self.fault or self.last_fault
        return result

    def _calibrate_scores(self, scores: FloatArray, is_held: list[bool]) -> list[Probabilities]:
        calibration = self._config.calibration
        rows = (scores[np.logical_not(is_held)] / calibration.temperature).tolist()
        log_stickiness, weights = math.log(calibration.stickiness), []
        for row in rows:
            row[self._id] += log_stickiness
            self._id = row.index(max(row))
            self._transition_monitor.add_label(self._id)
            if is_degraded := self._transition_monitor.is_degraded:
                self.last_fault = TRANSITION_FAULT
            weights.append([DEGRADED_CONFIDENCE_WEIGHT if is_degraded else 1.0])
        if not rows:
            return [self._probabilities] * len(is_held)
        odds, weight = np.exp(rows), np.array(weights)
        mixed = weight * odds / odds.sum(axis=1, keepdims=True) + (1 - weight) / odds.shape[1]
        updates, result = iter(mixed.astype("f").tolist()), []
        for is_step_held in is_held:
            self._probabilities = self._probabilities if is_step_held else tuple(next(updates))
            result.append(self._probabilities)
        return result

    def _read_auxiliary(
        self, output: AuxiliaryOutput, probabilities: list[Probabilities], is_held: list[bool]
    ) -> Iterator[EventEvidence]:
        gesture_ids = [row.index(max(row)) for row in probabilities]
        selection = np.arange(len(gesture_ids)), np.array(gesture_ids)
        rows = zip(
            gesture_ids,
            expit(output.start_logits[selection]).tolist(),
            output.arm_logits[selection].argmax(axis=1).tolist(),
            np.maximum(output.log_onset_age, 0.0).tolist(),
            expit(output.convention_logits).tolist(),
            is_held,
            strict=True,
        )
        arms = list(EventArm)
        for gesture_id, start_probability, arm, log_age, conventions, is_step_held in rows:
            if gesture_id != NONE_ID and not is_step_held:
                self._convention_monitor.add_probabilities(conventions)
            # Rounding removes the differences between batch sizes.
            age = round(ONSET_AGE_SCALE_TICKS * math.expm1(log_age))
            yield EventEvidence(round(start_probability, 6), arms[arm], age, is_step_held)

    def _find_held_steps(self, steps: Sequence[Step]) -> list[bool]:
        """Return whether each step repeats the previous prediction, for lack of motion."""
        if isinstance(self._extractor, InvariantFeatureExtractor):
            return [ticks >= STILL_TICKS for ticks in self._extractor.still_ticks]
        idle_count = self._count_initial_idle_steps(steps)
        return [index < idle_count for index in range(len(steps))]

    def _count_initial_idle_steps(self, steps: Sequence[Step]) -> int:
        if self._initial_states is None:
            return 0
        moved = (
            np.abs(
                self._initial_states - clip_jaws(np.array([step.states for step in steps], float))
            )
            > INITIAL_MOTION_THRESHOLD
        )
        if not moved.any():
            return len(steps)
        self._initial_states = None
        return int(moved.any(axis=(1, 2)).argmax())

    def _start_sequence(self, first_step: Step) -> None:
        self._kinematic_predictor = None
        if isinstance(self._config.network, StreamingNetworkConfig):
            self._kinematic_predictor = self._create_predictor(self._extractor)
        if self._torch_predictor:
            self._torch_predictor.start_sequence(
                self._kinematic_predictor, self._create_predictor, self._is_offline
            )
        predictor: Predictor | None = self._torch_predictor or self._kinematic_predictor
        assert predictor
        if self._kinematic_predictor and self._config.refiner:
            refiner = self._backend.get_child("refiner")
            predictor = RefinerPredictor(predictor, refiner, self._is_offline)
        self._predictor = predictor
        self._initial_states = clip_jaws(np.array(first_step.states, float))
        self._id, self._transition_monitor = NONE_ID, TransitionMonitor(self._successors)
        self._probabilities = self.none_probabilities

    def _create_predictor(self, extractor: FeatureExtractor | None = None) -> StreamingPredictor:
        assert isinstance(self._config.network, StreamingNetworkConfig)
        extractor = extractor or create_feature_extractor(self._config.features)
        return StreamingPredictor(self._backend, self._config.network, extractor, self._is_offline)


@cache
def _find_blas_thread_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")
