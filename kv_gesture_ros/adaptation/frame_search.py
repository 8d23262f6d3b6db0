"""Search for the axes, arm order and jaw polarity that minimize the model's fit cost.

The inter-tool vector gives the left axis. That leaves one rotation about it, and four
reflections that a symmetric task cannot distinguish.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import entropy

from kv_gesture_ros.adaptation.augmentation import StateTransform
from kv_gesture_ros.adaptation.pseudo_labels import HeadOutputs, predict_heads
from kv_gesture_ros.models.config import SourceStatistics
from kv_gesture_ros.models.streaming import StreamingNetwork
from kv_gesture_ros.preprocessing.streaming_features import (
    compute_displacements,
    estimate_left_axis,
    get_tool_paths,
)
from kv_gesture_ros.signals.samples import JAW, FloatArray, IndexArray

WINDOW_TICKS, MAX_WINDOW_COUNT = 600, 10
MIN_TRAVEL_FRACTION = 0.4  # of the average window's travel
SEARCH_ANGLES_RAD = np.linspace(0, 2 * np.pi, 12, endpoint=False)
TIE_MARGIN, IGNORED_JAW_PENALTY = 0.08, 0.4  # nats
MIN_LABEL_AGREEMENT = 0.85  # fraction of ticks
MAX_ANGLE_ERROR_RAD = math.radians(60)  # for one window; falls as 1/sqrt(count)
IGNORED_JAW_GAIN = 1e-3  # jaw gain that suppresses the jaw signal


class Candidate(NamedTuple):
    """A transform with the model's outputs and its label-free fit cost, in nats."""

    transform: StateTransform
    head_outputs: HeadOutputs
    fit_cost: float

    def has_same_labels(self, other: Self) -> bool:
        """Return whether `other` agrees on at least `MIN_LABEL_AGREEMENT` of the ticks."""
        return bool((self.head_outputs.ids == other.head_outputs.ids).mean() >= MIN_LABEL_AGREEMENT)


class FrameSearchResult(NamedTuple):
    chosen: Candidate
    symmetries: list[StateTransform]  # preserve the chosen labels; includes the identity
    tie: StateTransform | None  # fits as well as the chosen one, and gives other labels
    up_error: float  # standard error of the rotation angle, in radians
    upside_down_cost: float  # fit cost with the up axis inverted
    inverted_jaw_cost: float  # fit cost with the jaw polarity inverted

    @property
    def transform(self) -> StateTransform:
        return self.chosen.transform

    @property
    def ids(self) -> list[IndexArray]:
        return list(self.chosen.head_outputs.ids)


def search_frame(
    network: StreamingNetwork, source: SourceStatistics, state_arrays: list[FloatArray]
) -> FrameSearchResult:
    """Find the transform from the robot's frame to the source domain's.

    Args:
        network: A network with a non-causal head.
        source: Statistics of its training data.
        state_arrays: Gap-free state arrays in meters.

    Returns:
        The best candidate, its symmetries and the costs of the alternatives.
    """
    windows, source_basis = _select_windows(state_arrays), _create_basis(np.array(source.leftward))
    target_basis = _create_basis(estimate_left_axis(state_arrays))

    def evaluate_candidate(transform: StateTransform) -> Candidate:
        head_outputs = predict_heads(network, [transform(window) for window in windows])
        return Candidate(
            transform,
            head_outputs,
            float(head_outputs.head_cross_entropy.mean()) + _compute_prior_kl(head_outputs, source),
        )

    def create_rotation(angle: float, jaw_gain: float) -> StateTransform:
        rotation = Rotation.from_euler("y", angle).as_matrix()
        return StateTransform(source_basis.T @ rotation @ target_basis, False, jaw_gain)

    def search_angle(jaw_gain: float) -> tuple[Candidate, float]:
        cross_entropies = np.array(
            [
                evaluate_candidate(create_rotation(angle, jaw_gain)).head_outputs.head_cross_entropy
                for angle in SEARCH_ANGLES_RAD
            ]
        )
        # The minimum is broad, so the phase of the first harmonic locates it better than argmin.
        harmonics = -np.exp(1j * SEARCH_ANGLES_RAD) @ cross_entropies
        mean_harmonic = harmonics.mean()
        error = np.imag(harmonics / mean_harmonic).std() / math.sqrt(max(len(windows) - 1, 1))
        return evaluate_candidate(create_rotation(float(np.angle(mean_harmonic)), jaw_gain)), float(
            error
        )

    has_jaw_motion = any(np.ptp(window[..., JAW]) > 0 for window in windows)
    angle_results = [
        search_angle(gain)
        for gain in ((1.0, -1.0, IGNORED_JAW_GAIN) if has_jaw_motion else (IGNORED_JAW_GAIN,))
    ]
    # Jaws are ignored only if that is far better, as when a broken sensor gives noise.
    angle_results.sort(
        key=lambda t: (
            t[0].fit_cost + IGNORED_JAW_PENALTY * (t[0].transform.jaw_gain == IGNORED_JAW_GAIN)
        )
    )
    (best_rotation, up_error), *others = angle_results

    def create_reflection(x: int, y: int, z: int) -> StateTransform:
        return StateTransform(source_basis.T @ np.diag([x, y, z]) @ source_basis, swap_arms=y < 0)

    reflections = [
        create_reflection(1, 1, 1),
        create_reflection(-1, -1, 1),
        create_reflection(-1, 1, 1),
        create_reflection(1, -1, 1),
    ]
    invert_up, invert_jaws = create_reflection(-1, 1, -1), StateTransform(np.eye(3), jaw_gain=-1.0)
    base_transforms = [best_rotation.transform, best_rotation.transform.compose_with(invert_up)]
    base_transforms += [
        other.transform for other, _ in others if other.transform.jaw_gain != IGNORED_JAW_GAIN
    ]
    candidates = [
        evaluate_candidate(base_transform.compose_with(reflection))
        for base_transform in base_transforms
        for reflection in reflections
    ]
    best = min(candidates, key=lambda candidate: candidate.fit_cost)
    # On another task or layout, the left axis and the angle can both miss the declared frame.
    unchanged = evaluate_candidate(StateTransform(np.eye(3)))
    if has_jaw_motion and unchanged.fit_cost <= best.fit_cost + TIE_MARGIN:
        candidates.append(unchanged)
        best = min(best, unchanged, key=lambda candidate: candidate.fit_cost)
    plausible = [
        r for r in candidates if r.fit_cost <= best.fit_cost + TIE_MARGIN or r.has_same_labels(best)
    ]
    # The declared conventions win a tie, so that a profile can resolve it.
    near = [
        candidate for candidate in plausible if _is_near_identity(candidate.transform, len(windows))
    ]
    declared = max(near, key=lambda candidate: candidate.transform.jaw_gain, default=None)
    selected = declared or next(
        candidate for candidate in plausible if candidate.has_same_labels(best)
    )
    tie = next(
        (candidate.transform for candidate in plausible if not candidate.has_same_labels(selected)),
        None,
    )
    chosen = (
        evaluate_candidate(selected.transform._replace(matrix=np.eye(3))) if declared else selected
    )
    return FrameSearchResult(
        chosen,
        [
            reflection
            for reflection in reflections
            if evaluate_candidate(chosen.transform.compose_with(reflection)).has_same_labels(chosen)
        ],
        tie,
        up_error,
        *(
            evaluate_candidate(chosen.transform.compose_with(flip)).fit_cost
            for flip in (invert_up, invert_jaws)
        ),
    )


def _compute_prior_kl(head_outputs: HeadOutputs, source: SourceStatistics) -> float:
    """Return the KL divergence from the source's class prior, which penalizes constant labels."""
    class_frequencies = head_outputs.non_causal.exp().mean(dim=(0, 1)).numpy()
    return float(entropy(source.shares[1:], class_frequencies[1:] + 1e-3))


def _select_windows(state_arrays: list[FloatArray]) -> list[FloatArray]:
    """Select equally long windows, spread evenly over the active parts of the recordings."""
    length = min(WINDOW_TICKS, max(map(len, state_arrays)))
    windows = [
        states[start : start + length]
        for states in state_arrays
        if len(states) >= length
        for start in np.linspace(0, len(states) - length, round(len(states) / length), dtype=int)
    ]
    travel = np.array(
        [sum(compute_displacements(path).sum() for path in get_tool_paths([p])) for p in windows]
    )
    active_indices = np.flatnonzero(travel >= MIN_TRAVEL_FRACTION * travel.mean())
    selection = (
        np.linspace(0, len(active_indices) - 1, min(MAX_WINDOW_COUNT, len(active_indices)))
        .round()
        .astype(int)
    )
    return [windows[index] for index in active_indices[selection]]


def _create_basis(left: FloatArray) -> FloatArray:
    """Return a right-handed basis, as rows, whose second axis is `left`."""
    rotation, _ = Rotation.align_vectors([[0, 1, 0]], [left])
    matrix: FloatArray = rotation.as_matrix()
    return matrix


def _is_near_identity(transform: StateTransform, window_count: int) -> bool:
    """Return whether `transform` is within the search's angular error of the identity."""
    tolerance = MAX_ANGLE_ERROR_RAD / math.sqrt(window_count)
    return bool(np.diag(transform.matrix).min() > math.cos(tolerance)) and not transform.swap_arms
