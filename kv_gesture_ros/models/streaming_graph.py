"""The forward passes of the streaming network, for both torch and NumPy.

Training runs them on torch modules. Inference runs them on NumPy weights, because importing torch
takes seconds and 600 MB. Layers are addressed by their keys in the weights file.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

from kv_gesture_ros.models.auxiliary import ARM_CLASS_COUNT, CONVENTION_COUNT, AuxiliaryOutput
from kv_gesture_ros.models.config import StreamingNetworkConfig
from kv_gesture_ros.preprocessing.steps import MAX_FRAME_LAG_STEPS

MISSING_NON_CAUSAL_HEAD = (
    "the model has no hindsight head (`network.hindsight` is 0). "
    "Train a streaming model with this release."
)

type Array = Any  # a `torch.Tensor` or a `numpy.ndarray`, according to the `Backend`


class Backend(Protocol):
    """A module's layers, and the operations in which torch and NumPy differ.

    Attributes:
        xp: `torch` or `numpy`, for the functions that both have.
    """

    xp: Any

    def get_child(self, name: str) -> Self:
        """Return the backend of the submodule `name`."""

    def has_child(self, name: str) -> bool:
        """Return whether the submodule `name` exists."""

    def apply_layer(self, name: str, inputs: Array) -> Array:
        """Apply the linear, layer normalization or 1-D convolution layer `name`."""

    def apply_gru(self, name: str, inputs: Array, state: Array | None) -> tuple[Array, Array]:
        """Apply the GRU `name` to batch x steps x features. Return its outputs and next state."""

    def apply_lstm(self, name: str, inputs: Array, state: Array | None) -> tuple[Array, Array]:
        """Apply the single-layer LSTM `name`, like `apply_gru`."""

    def apply_dropout(self, name: str, inputs: Array) -> Array:
        """Apply the dropout layer `name`, which is the identity outside training."""

    def standardize_embeddings(self, embeddings: Array) -> Array:
        """Apply the statistics of an `EmbeddingInput`."""

    def apply_gelu(self, inputs: Array) -> Array:
        """Apply the exact GELU."""

    def apply_sigmoid(self, inputs: Array) -> Array:
        """Apply the logistic function."""

    def apply_log_softmax(self, inputs: Array) -> Array:
        """Normalize the last axis to log-probabilities."""

    def gather_lagged_steps(self, history: Array, lags: Array) -> Array:
        """For each of the last steps of `history`, select the one `lags` earlier, or the first."""

    def create_zeros(self, like: Array, shape: tuple[int, ...]) -> Array:
        """Return zeros with the type and device of `like`."""


class VisualInputs(NamedTuple):
    """The image embeddings of each step of a batch."""

    embeddings: Array  # batch x steps x embedding_dim
    lags: Array  # batch x steps; age of each image in steps
    image_mask: Array  # batch x steps; false at steps without an image


class StreamingState(NamedTuple):
    """The state carried between calls of `run_streaming_network`."""

    recurrent: Array | None = None
    hidden_states: Array | None = None  # of the last steps, for pairing with a delayed image
    pairs: Array | None = None  # recent image features, paired with their kinematics


class StreamingOutput(NamedTuple):
    """The predictions, features and next state of a batch."""

    log_probabilities: Array  # batch x steps x gestures
    embedded: Array  # per-step features, before the GRU
    kinematic: Array  # input of the KD discriminator
    fused: Array | None  # input of the KVD discriminator
    state: StreamingState


def run_streaming_network(
    backend: Backend,
    config: StreamingNetworkConfig,
    features: Array,
    visual_inputs: VisualInputs | None = None,
    state: StreamingState | None = None,
) -> StreamingOutput:
    """Classify the next steps of a batch of sequences, at constant cost per step.

    Args:
        backend: The layers of a `StreamingNetwork`.
        config: Its hyperparameters.
        features: Batch x steps x the features of the model's feature set.
        visual_inputs: Embeddings for the first rows of the batch. The other rows have no video.
        state: The previous call's state, or None at the start of a sequence.

    Returns:
        The log-probabilities, intermediate features and next state.
    """
    state, xp = state or StreamingState(), backend.xp
    batch_size, step_count, _ = features.shape
    if backend.has_child("arm_encoder"):  # both arms' halves share its weights
        by_arm = backend.apply_layer(
            "arm_encoder.linear", features.reshape(batch_size, step_count, 2, -1)
        )
        features = backend.apply_gelu(by_arm).reshape(batch_size, step_count, -1)
    embedded = backend.apply_gelu(
        backend.apply_layer("embed.1", backend.apply_layer("embed.0", features))
    )
    hidden_states, recurrent = backend.apply_gru("recurrent", embedded, state.recurrent)
    scores = backend.apply_log_softmax(backend.apply_layer("kinematic_head", hidden_states))
    history = hidden_states
    if state.hidden_states is not None:
        history = xp.concatenate([state.hidden_states, hidden_states], 1)
    fused, pairs = None, state.pairs
    if visual_inputs is not None:
        video_count = len(visual_inputs.image_mask)
        kinematic_scores = scores[:video_count]
        fused, pairs = run_relation_attention(
            backend.get_child("fusion"), config.scales, history[:video_count], visual_inputs, pairs
        )
        fused_scores = backend.apply_log_softmax(backend.apply_layer("fused_head", fused))
        mixed_scores = mix_log_probabilities(xp, kinematic_scores, fused_scores, config.mix)
        video_scores = xp.where(visual_inputs.image_mask[..., None], mixed_scores, kinematic_scores)
        scores = xp.concatenate([video_scores, scores[video_count:]])
    elif pairs is not None:  # equivalent to an all-false `image_mask`
        padding = backend.create_zeros(pairs, (len(pairs), step_count, pairs.shape[2]))
        pairs = xp.concatenate([pairs, padding], 1)[:, step_count:]
    next_state = StreamingState(recurrent, history[:, -MAX_FRAME_LAG_STEPS:], pairs)
    return StreamingOutput(scores, embedded, hidden_states, fused, next_state)


def run_relation_attention(
    backend: Backend,
    scales: Sequence[int],
    hidden_states: Array,
    visual_inputs: VisualInputs,
    past_pairs: Array | None,
) -> tuple[Array, Array]:
    """Fuse each image with the hidden state at its capture time.

    Args:
        backend: The layers of a `StreamingRelationAttention`.
        scales: The relation windows, in steps.
        hidden_states: Recurrent outputs that end with the steps of `visual_inputs` and reach back
            by the largest lag.
        visual_inputs: The embeddings of the new steps.
        past_pairs: The second result of the previous call, or None at the start of a sequence.

    Returns:
        The fused features (batch x steps x relation_dim), and the next call's `past_pairs`.
    """
    xp, max_scale = backend.xp, max(scales)
    paired_states = backend.gather_lagged_steps(hidden_states, visual_inputs.lags)
    embeddings = backend.standardize_embeddings(visual_inputs.embeddings)
    visual = xp.tanh(backend.apply_layer("visual.1", backend.apply_dropout("visual.0", embeddings)))
    batch_size, _, relation_dim = visual.shape
    pairs = xp.concatenate([visual, backend.apply_layer("kinematic", paired_states)], -1)
    if past_pairs is None:
        past_pairs = backend.create_zeros(pairs, (batch_size, max_scale, 2 * relation_dim))
    pairs = xp.concatenate([past_pairs, pairs * visual_inputs.image_mask[..., None]], 1)

    fused = 0.0
    for index, scale in enumerate(scales):
        window = pairs[:, max_scale - scale + 1 :].swapaxes(1, 2)
        related = backend.apply_layer(f"relations.{index}", window).swapaxes(1, 2)
        gate = 2 * backend.apply_sigmoid(related[..., :relation_dim])
        gated = gate * xp.tanh(related[..., relation_dim:])
        fused = fused + backend.apply_layer(f"projections.{index}", gated)
    return fused, pairs[:, -max_scale:]


def run_non_causal_head(
    backend: Backend, embedded: Array, hidden_states: Array, valid_mask: Array | None = None
) -> tuple[Array, Array]:
    """Classify each step using both past and future context.

    Args:
        backend: The layers of a `NonCausalHead`.
        embedded: `StreamingOutput.embedded`.
        hidden_states: `StreamingOutput.kinematic`.
        valid_mask: Batch x steps, false on padding.

    Returns:
        The log-probabilities, and the logit of each jaw being open, which is trained on sequences
        with masked jaw inputs.
    """
    xp, inputs = backend.xp, embedded + hidden_states
    if valid_mask is not None:
        inputs = inputs * valid_mask[..., None]
    future = xp.flip(backend.apply_gru("backward", xp.flip(inputs, (1,)), None)[0], (1,))
    hidden = backend.apply_layer("head.0", xp.concatenate([hidden_states, future], -1))
    scores = backend.apply_layer("head.2", backend.apply_gelu(hidden))
    return backend.apply_log_softmax(scores[..., :-2]), scores[..., -2:]


def run_auxiliary_head(backend: Backend, hidden_states: Array) -> AuxiliaryOutput:
    """Predict start events and wrong conventions.

    Args:
        backend: The layers of an `AuxiliaryHead`.
        hidden_states: `StreamingOutput.kinematic`, with any leading dimensions.

    Returns:
        The predictions for each step.
    """
    outputs = backend.apply_layer("linear", hidden_states)
    age_index = outputs.shape[-1] - CONVENTION_COUNT - 1
    class_count = age_index // (1 + ARM_CLASS_COUNT)
    arm_shape = (*outputs.shape[:-1], class_count, ARM_CLASS_COUNT)
    return AuxiliaryOutput(
        start_logits=outputs[..., :class_count],
        arm_logits=outputs[..., class_count:age_index].reshape(arm_shape),
        log_onset_age=outputs[..., age_index],
        convention_logits=outputs[..., age_index + 1 :],
    )


def mix_log_probabilities(xp: Any, first: Array, second: Array, first_weight: float) -> Array:
    """Mix two distributions in log space.

    Args:
        xp: `torch` or `numpy`.
        first: Log-probabilities.
        second: Log-probabilities of the same shape.
        first_weight: The mixture weight of `first`, in [0, 1].

    Returns:
        The log-probabilities of the mixture.
    """
    log_first, log_second = (
        math.log(max(weight, 1e-30)) for weight in (first_weight, 1 - first_weight)
    )
    return xp.logaddexp(first + log_first, second + log_second)
