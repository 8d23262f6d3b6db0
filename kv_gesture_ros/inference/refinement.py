"""Stateful inference with the refiner, and the check that the camera shows the tools."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kv_gesture_ros.inference.predictors import Predictor, StepEmbeddings
from kv_gesture_ros.models.numpy_backend import NumpyBackend
from kv_gesture_ros.models.refiner_graph import (
    MemberState,
    mix_scores,
    run_member,
    run_member_non_causally,
)
from kv_gesture_ros.preprocessing.pose_features import (
    MEAN_WINDOW_TICKS,
    PoseFeatureExtractor,
    RunningMean,
    to_rotation_matrices,
)
from kv_gesture_ros.preprocessing.steps import Step
from kv_gesture_ros.signals.samples import POSITION, Float32Array, FloatArray

TRUST_WINDOW_TICKS = 150
MAX_REPEAT_TICKS = 10  # a working camera's image changes sooner
# The fractions of `Refiner.explained_variance` at which the camera's trust is 0 and 1.
TRUST_RANGE = (0.1, 0.4)


class CameraFeatures(NamedTuple):
    """The result of `CameraMonitor.process_images`, with one row per step."""

    components: FloatArray  # minus their running mean, which removes a session's appearance
    positions: FloatArray  # of both tools, minus their running mean
    image_mask: NDArray[np.bool_]
    trust: FloatArray


class CameraMonitor:
    """Projects embeddings, and trusts them as far as they predict the tools' positions.

    A black, frozen or unrelated video explains none of the motion, so its trust is 0.

    Args:
        refiner: The weights of a `Refiner`, for its projection and its position regression.
    """

    def __init__(self, refiner: NumpyBackend) -> None:
        self._projection = refiner.get_weight("projection")
        self._regression = refiner.get_weight("position_regression")
        self._trust_range = np.multiply(TRUST_RANGE, refiner.get_weight("explained_variance"))
        self._last_embedding: Float32Array | None = None
        self._repeat_count = 0
        self._mean, self._variances = (
            RunningMean(MEAN_WINDOW_TICKS),
            RunningMean(TRUST_WINDOW_TICKS),
        )

    def process_images(self, states: FloatArray, embeddings: StepEmbeddings) -> CameraFeatures:
        """Process the next steps of one sequence.

        Args:
            states: Steps x 2 arms x (x, y, z, jaw).
            embeddings: The image embedding of each step, or None.

        Returns:
            The camera members' input and the trust in it.
        """
        image_mask = np.array([embedding is not None for embedding in embeddings])
        projected = np.zeros((len(states), self._projection.shape[1]))
        if image_mask.any():
            images = np.array([embedding for embedding in embeddings if embedding is not None])
            projected[image_mask] = images @ self._projection
        rows = np.hstack([projected, states[..., POSITION].reshape(len(states), -1)])
        weights = image_mask.astype(float)
        centered = (rows - self._mean.update_mean(rows, weights)) * weights[:, None]
        components, positions = np.split(centered, [projected.shape[1]], axis=1)
        squares = np.square([positions - components @ self._regression, positions]).sum(axis=2)
        error, variance = self._variances.update_mean(squares.T, weights).T
        explained_variance = (variance - error) / (variance + 1e-8)
        trust = np.interp(explained_variance, self._trust_range, (0, 1)) * weights
        trust[[self._update_frozen(embedding) for embedding in embeddings]] = 0
        return CameraFeatures(components, positions, image_mask, trust)

    def _update_frozen(self, embedding: Float32Array | None) -> bool:
        """Detect a repeating image, which the explained variance would take seconds to show."""
        if embedding is not None:
            previous, self._last_embedding = self._last_embedding, embedding
            is_repeat = previous is not None and np.array_equal(embedding, previous)
            self._repeat_count = self._repeat_count + 1 if is_repeat else 0
        return self._repeat_count > MAX_REPEAT_TICKS


class RefinerEnsemble:
    """Runs the refiner's members on one sequence.

    Args:
        refiner: The weights of a `Refiner`.
        is_offline: Whether to use the non-causal heads. The one call must pass the whole sequence.
    """

    def __init__(self, refiner: NumpyBackend, is_offline: bool) -> None:
        self._refiner, self._is_offline = refiner, is_offline
        self._extractor, self._monitor = PoseFeatureExtractor(), CameraMonitor(refiner)
        members = refiner.get_child("members")
        names = takewhile(members.has_child, map(str, count()))
        self._members = list(map(members.get_child, names))
        self._states = [MemberState() for _ in self._members]

    def collect_scores(
        self, scores: FloatArray, steps: Sequence[Step], embeddings: StepEmbeddings
    ) -> tuple[FloatArray, FloatArray]:
        """Run the members on the next steps.

        Args:
            scores: The streaming network's log-probabilities, as steps x gestures.
            steps: The next steps.
            embeddings: The image embedding of each step, or None.

        Returns:
            The `scores` and `camera_trust` arguments of `mix_scores`.
        """
        states = np.array([step.states for step in steps], float)
        rotations = to_rotation_matrices(np.array([step.orientations for step in steps], float))
        mean, scale = map(self._refiner.get_weight, ("feature_mean", "feature_scale"))
        features = ((self._extractor.extract_features(states, rotations) - mean) / scale)[None]
        camera = self._monitor.process_images(states, embeddings)
        kinematic_scores, camera_scores = list[FloatArray](), list[FloatArray]()
        for index, member in enumerate(self._members):
            components = camera.components[None] if member.has_child("visual") else None
            output = run_member(
                member, features, components, camera.image_mask[None], self._states[index]
            )
            self._states[index] = output.state
            member_scores = (
                run_member_non_causally(member, output)
                if self._is_offline
                else output.log_probabilities
            )
            (kinematic_scores if components is None else camera_scores).append(member_scores[0])
        groups = kinematic_scores, camera_scores or kinematic_scores
        means = [sum(group) / len(group) for group in groups]
        return np.stack([scores, *means], axis=1), camera.trust


class RefinerPredictor:
    """Mixes the scores of `first_stage`, which gets no images, with the members'.

    Args:
        first_stage: A new predictor of the streaming network.
        refiner: As for `RefinerEnsemble`.
        is_offline: As for `RefinerEnsemble`.
    """

    def __init__(self, first_stage: Predictor, refiner: NumpyBackend, is_offline: bool) -> None:
        self._first_stage, self._ensemble = first_stage, RefinerEnsemble(refiner, is_offline)
        self._refiner, self._weights = refiner, refiner.get_weight("mix")[int(is_offline)]

    def predict_log_probabilities(
        self, steps: Sequence[Step], embeddings: StepEmbeddings
    ) -> FloatArray:
        scores = self._first_stage.predict_log_probabilities(steps, [None] * len(steps))
        collected = self._ensemble.collect_scores(scores, steps, embeddings)
        return self._refiner.apply_log_softmax(mix_scores(self._weights, *collected))
