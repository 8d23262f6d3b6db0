"""The predictors that need torch: KV-Sim2Real and the jaw detector."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from kv_gesture_ros.inference.predictors import (
    JAW_MOTION_THRESHOLD,
    Predictor,
    StepEmbeddings,
)
from kv_gesture_ros.models.device import limit_to_one_thread
from kv_gesture_ros.models.io import Model
from kv_gesture_ros.models.jaw_detector import JawDetector
from kv_gesture_ros.models.kv_sim2real import KVSim2Real, sample_frames
from kv_gesture_ros.models.streaming_graph import mix_log_probabilities
from kv_gesture_ros.preprocessing.clip_features import CLIP_WINDOW_S, compute_direction_features
from kv_gesture_ros.preprocessing.steps import MAX_FRAME_LAG_STEPS, Step
from kv_gesture_ros.preprocessing.streaming_features import (
    clip_jaws,
    compute_inter_tool_vector,
)
from kv_gesture_ros.signals.samples import JAW, Float32Array, FloatArray

JAW_INACTIVITY_STEPS = 600  # constant readings before a jaw sensor may count as failed
ERROR_EMA_ALPHA = 0.02  # per step, for the position error
MAX_POSITION_ERROR = 5.0  # in tolerances; bounds the effect of one outlier image


class TorchPredictor:
    """Runs the torch modules of `model`, on top of its streaming network if it has one."""

    _predictor: Predictor

    def __init__(self, model: Model) -> None:
        self._network, self._clock_rate = model.network, model.config.clock_rate

    def start_sequence(
        self, kinematic: Predictor | None, create_visual: Callable[[], Predictor], is_offline: bool
    ) -> None:
        """Clear the state.

        Args:
            kinematic: A new predictor of the streaming network, or None for KV-Sim2Real.
            create_visual: Creates a second one, for the jaw detector's estimates.
            is_offline: Whether `kinematic` uses the non-causal head.
        """
        network = self._network
        if isinstance(network, KVSim2Real):
            self._predictor = ClipWindowPredictor(network, self._clock_rate)
            return
        assert kinematic
        self._predictor = kinematic
        if network.watcher and not is_offline:
            self._predictor = VisualJawPredictor(kinematic, create_visual(), network.watcher)

    def predict_log_probabilities(
        self, steps: Sequence[Step], embeddings: StepEmbeddings
    ) -> FloatArray:
        with torch.inference_mode(), limit_to_one_thread():
            return self._predictor.predict_log_probabilities(steps, embeddings)


class ClipWindowPredictor:
    """Runs KV-Sim2Real on a sliding window of `CLIP_WINDOW_S`. It never predicts `none`."""

    def __init__(self, network: KVSim2Real, clock_rate: float) -> None:
        self._network, length = network, round(CLIP_WINDOW_S * clock_rate) + 1
        self._rows: deque[FloatArray] = deque(maxlen=length)
        self._embeddings: deque[Float32Array | None] = deque(maxlen=length)

    def predict_log_probabilities(
        self, steps: Sequence[Step], embeddings: StepEmbeddings
    ) -> FloatArray:
        return torch.stack(list(map(self._classify_window, steps, embeddings))).double().numpy()

    def _classify_window(self, step: Step, embedding: Float32Array | None) -> Tensor:
        for _ in range(1 if self._rows else 2):  # a direction needs two rows
            self._rows.append(np.hstack([step.states, step.orientations]))
            self._embeddings.append(None)
        frames = compute_direction_features(clip_jaws(np.array(self._rows)))
        frame_indices = sample_frames(torch.tensor([len(frames)]))
        embeddings = None
        if embedding is not None:
            self._embeddings[max(len(frames) - step.frame_lag, 0)] = embedding
            embeddings = self._get_nearest_embeddings(frame_indices)
        scores = self._network(
            torch.from_numpy(frames)[frame_indices], embeddings
        ).log_probabilities[0]
        return torch.cat([torch.tensor([-torch.inf]), scores])

    def _get_nearest_embeddings(self, frames: Tensor) -> Tensor:
        embeddings_by_row = {
            row: value for row, value in enumerate(self._embeddings) if value is not None
        }
        nearest = (torch.tensor(list(embeddings_by_row)) - frames[..., None]).abs().argmin(dim=-1)
        return torch.from_numpy(np.array(list(embeddings_by_row.values())))[nearest]


class VisualJawPredictor:
    """Substitutes visual jaw estimates for a failed jaw sensor.

    The network runs on both the reported and the estimated jaws, with separate states, so that a
    wrong or lost camera has no effect on later predictions.
    """

    def __init__(self, kinematic: Predictor, visual: Predictor, detector: JawDetector) -> None:
        self._kinematic_predictor, self._visual_predictor = kinematic, visual
        self._detector = detector
        self._inter_tool_vectors: deque[FloatArray] = deque(
            maxlen=MAX_FRAME_LAG_STEPS + 1
        )  # newest first
        self._reported_jaws: FloatArray | None = None
        self._estimated_jaws: FloatArray | None = None
        self._inactive_steps, self._has_sensor_failed = JAW_INACTIVITY_STEPS, False
        self._mean_error = 1.0  # in tolerances

    def predict_log_probabilities(
        self, steps: Sequence[Step], embeddings: StepEmbeddings
    ) -> FloatArray:
        visual_steps, use_visual = zip(*map(self._substitute_jaws, steps, embeddings), strict=True)
        kinematic_scores = self._kinematic_predictor.predict_log_probabilities(
            steps, [None] * len(steps)
        )
        visual_scores = self._visual_predictor.predict_log_probabilities(
            visual_steps, [None] * len(steps)
        )
        # Visual jaw estimates are noisy, so the kinematic prediction keeps half of the weight.
        mixed_scores = mix_log_probabilities(np, kinematic_scores, visual_scores, 0.5)
        return np.where(np.array(use_visual)[:, None], mixed_scores, kinematic_scores)

    def _substitute_jaws(self, step: Step, embedding: Float32Array | None) -> tuple[Step, bool]:
        """Return `step` with the estimated jaws, and whether its prediction should be used."""
        states = clip_jaws(np.array(step.states))
        self._inter_tool_vectors.appendleft(compute_inter_tool_vector(states))
        jaws = states[:, JAW].copy()
        self._track_jaw_activity(jaws)
        is_camera_valid = embedding is not None and self._update_jaw_estimate(
            embedding, step.frame_lag
        )
        if self._estimated_jaws is not None:
            states[:, JAW] = self._estimated_jaws
        if (
            is_camera_valid
            and self._inactive_steps >= JAW_INACTIVITY_STEPS
            and np.abs(states[:, JAW] - jaws).max() > 0.5
        ):
            self._has_sensor_failed = True
        return step._replace(states=states.tolist()), is_camera_valid and self._has_sensor_failed

    def _track_jaw_activity(self, jaws: FloatArray) -> None:
        if self._reported_jaws is None:
            self._reported_jaws = jaws
        elif np.abs(jaws - self._reported_jaws).max() > JAW_MOTION_THRESHOLD:
            self._reported_jaws, self._inactive_steps, self._has_sensor_failed = jaws, 0, False
        self._inactive_steps += 1

    def _update_jaw_estimate(self, feature_map: Float32Array, lag: int) -> bool:
        """Run the detector, and return whether its recent tool positions match the kinematics."""
        jaws, inter_tool_vector = self._detector.forward(torch.from_numpy(feature_map)[None])
        error = np.square(inter_tool_vector[0].numpy() - self._inter_tool_vectors[lag]).sum()
        error = min(error / self._detector.tolerance.item(), MAX_POSITION_ERROR)
        self._mean_error += ERROR_EMA_ALPHA * (error - self._mean_error)
        self._estimated_jaws = jaws[0].sigmoid().numpy()
        return bool(self._mean_error < 1)
