"""Held-out recordings: their selection, their scores and the mixing weights fitted on them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kv_gesture_ros.datasets.sequences import NO_LABEL, TickSequence
from kv_gesture_ros.inference.postprocessing import GestureClassifier
from kv_gesture_ros.inference.refinement import RefinerEnsemble
from kv_gesture_ros.models.config import CalibrationConfig
from kv_gesture_ros.models.io import ModelBundle
from kv_gesture_ros.models.refiner import PRIOR_MIX, Refiner
from kv_gesture_ros.models.refiner_graph import mix_scores
from kv_gesture_ros.models.streaming import StreamingNetwork
from kv_gesture_ros.preprocessing.steps import Step
from kv_gesture_ros.recordings.base import Recording
from kv_gesture_ros.signals.gestures import NONE_ID
from kv_gesture_ros.signals.samples import FloatArray
from kv_gesture_ros.training.refiner_trainer import get_step_embeddings
from kv_gesture_ros.utils.hashing import hash_values

HELD_OUT_FRACTION, MAX_HELD_OUT_COUNT = 0.2, 20
MIN_RECORDING_COUNT = 2
NO_SCORE_REASON = f"it needs {MIN_RECORDING_COUNT} labeled recordings, one of them new to the model"
MIN_PROBABILITY = 1e-4
MIX_PENALTY = 0.03  # on the squared log-ratio of each weight to its prior
MIX_STEP_COUNT, MIX_LEARNING_RATE, MAX_MIX_ROW_COUNT = 60, 0.1, 2000


class Trial(NamedTuple):
    """The sequences of one recording."""

    name: str
    subject: str
    id: str  # identifies the recording in a later `train --model` or `adapt`
    sequences: list[TickSequence]

    @classmethod
    def from_recording(cls, recording: Recording, sequences: list[TickSequence]) -> Self:
        """Name `sequences`, which were read from `recording`."""
        trial_id = hash_values(*(sequence.stamps for sequence in sequences))[:12]
        return cls(recording.name, recording.subject, trial_id, sequences)

    @property
    def has_labels(self) -> bool:
        return bool(self.sequences[0].ids[0] != NO_LABEL)


def join_sequences(trials: list[Trial]) -> list[TickSequence]:
    """Return the sequences of all `trials`, in order."""
    return [sequence for trial in trials for sequence in trial.sequences]


def split_trials(
    trials: list[Trial], known_ids: list[str], seed: int
) -> tuple[list[Trial], list[Trial]]:
    """Split labeled trials for validation.

    Args:
        trials: The labeled trials.
        known_ids: Ids of the trials that the initial model was trained on, which are not held out.
        seed: Determines the choice.

    Returns:
        The training trials and the held-out trials, of which there may be none.
    """
    is_eligible = [trial.id not in known_ids for trial in trials]
    indices = select_held_out([trial.subject for trial in trials], is_eligible, seed)
    training = [trial for index, trial in enumerate(trials) if index not in indices]
    return training, [trials[index] for index in sorted(indices)]


def select_held_out(subjects: list[str], is_eligible: list[bool], seed: int) -> set[int]:
    """Select about `HELD_OUT_FRACTION` of the recordings, as whole subjects where one fits.

    Args:
        subjects: The subject of each recording.
        is_eligible: False for recordings that the initial model was trained on.
        seed: Determines the choice.

    Returns:
        Indices of recordings, none if there are fewer than `MIN_RECORDING_COUNT`.
    """
    if len(subjects) < MIN_RECORDING_COUNT:
        return set()
    goal = min(max(round(HELD_OUT_FRACTION * len(subjects)), 1), MAX_HELD_OUT_COUNT)
    order = [int(i) for i in np.random.default_rng(seed).permutation(len(subjects))]
    order = [index for index in order if is_eligible[index]]
    selected: set[int] = set()
    for subject in dict.fromkeys(subjects[index] for index in order):
        group = {index for index in order if subjects[index] == subject}
        if len(selected) < goal and len(selected | group) <= 1.5 * goal:
            selected |= group
    return selected or set(order[:goal])


def predict_sequence(
    model: ModelBundle, sequence: TickSequence, camera: bool = True, offline: bool = False
) -> FloatArray:
    """Label a sequence as the recognizer does.

    Args:
        model: A streaming model.
        sequence: A sequence with orientations, and the embeddings of the model's backbone.
        camera: Whether to use the embeddings.
        offline: Whether to use the non-causal heads.

    Returns:
        Steps x gestures probabilities.
    """
    classifier = GestureClassifier(model)
    if offline:
        classifier.enable_offline_mode()
    steps = _create_steps(sequence)
    embeddings = get_step_embeddings(sequence) if camera else [None] * len(steps)
    return np.array(classifier.predict_probabilities(steps, embeddings))


def compute_frame_accuracy(
    model: ModelBundle, sequences: list[TickSequence], camera: bool, offline: bool = False
) -> float:
    """Return the percentage of annotated steps that `predict_sequence` labels correctly."""
    true_ids = np.concatenate([sequence.ids for sequence in sequences])
    probabilities = np.concatenate([predict_sequence(model, s, camera, offline) for s in sequences])
    is_correct = probabilities.argmax(axis=1) == true_ids
    return round(100 * float(is_correct[true_ids != NONE_ID].mean()), 1)


def fit_mix(refiner: Refiner, first_stage: ModelBundle, sequences: list[TickSequence]) -> None:
    """Set `refiner.mix` to maximize the likelihood of held-out labels, near `PRIOR_MIX`.

    Args:
        refiner: The trained refiner.
        first_stage: The streaming model without the refiner.
        sequences: Labeled sequences that neither was trained on.
    """
    uncalibrated = {"calibration": CalibrationConfig(stickiness=1), "source": None}
    first_stage = first_stage._replace(config=first_stage.config.model_copy(update=uncalibrated))
    weights = refiner.create_numpy_backend()
    ids = torch.from_numpy(np.concatenate([sequence.ids for sequence in sequences]))
    rows = (ids != NONE_ID).nonzero()[:, 0]
    rows = rows[:: 1 + len(rows) // MAX_MIX_ROW_COUNT]
    assert isinstance(first_stage.network, StreamingNetwork)
    for offline in (False, True) if first_stage.network.hindsight else (False,):
        parts = []
        for sequence in sequences:
            probabilities = predict_sequence(first_stage, sequence, False, offline)
            parts.append(
                RefinerEnsemble(weights, offline).collect_scores(
                    np.log(probabilities.clip(min=MIN_PROBABILITY)),
                    _create_steps(sequence),
                    get_step_embeddings(sequence),
                )
            )
        scores, trust = (
            torch.from_numpy(np.concatenate(column))[rows].float()
            for column in zip(*parts, strict=True)
        )
        refiner.mix[int(offline)] = _optimize_weights(scores, trust, ids[rows])


def _optimize_weights(scores: Tensor, trust: Tensor, ids: Tensor) -> Tensor:
    """Fit the first row without the camera, and the second with the camera's actual trust."""
    prior, log_ratios = torch.tensor(PRIOR_MIX), torch.zeros(2, 3, requires_grad=True)
    optimizer = torch.optim.Adam([log_ratios], MIX_LEARNING_RATE)
    for _ in range(MIX_STEP_COUNT):
        weights = prior * log_ratios.exp()
        with_camera = torch.stack([weights[0].detach(), weights[1]])
        loss = MIX_PENALTY * log_ratios.square().sum()
        for mixed in mix_scores(weights, scores, 0 * trust), mix_scores(with_camera, scores, trust):
            loss = loss + torch.nn.functional.cross_entropy(mixed, ids)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    return prior * log_ratios.detach().exp()


def _create_steps(sequence: TickSequence) -> Sequence[Step]:
    assert sequence.orientations is not None
    columns = sequence.stamps, sequence.states, sequence.orientations, sequence.frame_lags
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [
        Step(stamp, states, orientations, None, lag, index == 0)
        for index, (stamp, states, orientations, lag) in enumerate(rows)
    ]
