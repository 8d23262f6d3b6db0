"""The forward passes of the refiner, for both torch and NumPy, as in `streaming_graph`."""

from typing import NamedTuple

from kv_gesture_ros.models.config import ModelConfig
from kv_gesture_ros.models.streaming_graph import (
    Array,
    Backend,
    VisualInputs,
    run_relation_attention,
)

RELATION_SCALES = (2, 4, 8)


class MemberState(NamedTuple):
    """The state carried between calls of `run_member`."""

    recurrent: tuple[Array, Array] | None = None
    pairs: Array | None = None  # of KV-Relation-ATT


class MemberOutput(NamedTuple):
    """The result of `run_member`. Arrays are batch x steps x channels."""

    log_probabilities: Array
    embedded: Array  # the recurrent layer's input
    hidden_states: Array  # input of the KD discriminator, or of KVD in a camera member
    state: MemberState


def list_visual_dims(model_config: ModelConfig) -> list[int]:
    """Return each member's number of visual inputs. The kinematic members, with 0, are first."""
    config = model_config.refiner
    assert config
    dims = [0, config.components] if model_config.embedding_width else [0]
    return [dim for dim in dims for _ in range(config.members)]


def run_member(
    backend: Backend,
    features: Array,
    components: Array | None,
    image_mask: Array,
    state: MemberState | None = None,
) -> MemberOutput:
    """Classify the next steps causally.

    Args:
        backend: The layers of a `RefinerMember`.
        features: Batch x steps x `POSE_FEATURE_COUNT`, standardized.
        components: Batch x steps x visual inputs, or None for a kinematic member.
        image_mask: Batch x steps, false where there is no image.
        state: The previous call's state, or None at the start of a sequence.

    Returns:
        The log-probabilities, intermediate features and next state.
    """
    recurrent, pairs = state or MemberState()
    embedded = _embed_inputs(backend, "kinematic", features)
    if components is not None:
        visual = _embed_inputs(backend, "visual", components) * image_mask[..., None]
        visual_inputs = VisualInputs(visual, 0 * image_mask, image_mask)
        fused, pairs = run_relation_attention(
            backend.get_child("fusion"), RELATION_SCALES, embedded, visual_inputs, pairs
        )
        embedded = embedded + visual + backend.apply_layer("fusion_projection", fused)
    inputs = backend.apply_dropout("dropout", embedded)
    hidden_states, recurrent = backend.apply_lstm("recurrent", inputs, recurrent)
    logits = backend.apply_layer("causal_head", backend.apply_dropout("dropout", hidden_states))
    scores = backend.apply_log_softmax(logits)
    return MemberOutput(scores, embedded, hidden_states, MemberState(recurrent, pairs))


def run_member_non_causally(
    backend: Backend, output: MemberOutput, valid_mask: Array | None = None
) -> Array:
    """Return log-probabilities that also use later steps. `valid_mask` is false on padding."""
    xp = backend.xp
    inputs = backend.apply_dropout("dropout", output.embedded + output.hidden_states)
    inputs = inputs if valid_mask is None else inputs * valid_mask[..., None]
    future = xp.flip(backend.apply_lstm("backward", xp.flip(inputs, (1,)), None)[0], (1,))
    context = backend.apply_dropout("dropout", xp.concatenate([output.hidden_states, future], -1))
    return backend.apply_log_softmax(backend.apply_layer("non_causal_head", context))


def mix_scores(weights: Array, scores: Array, camera_trust: Array) -> Array:
    """Compute the weighted geometric mean of the three predictions.

    Args:
        weights: 2 x 3, in the layout of `PRIOR_MIX`.
        scores: Steps x 3 x gestures, as log-probabilities.
        camera_trust: For each step, from 0 (first row of `weights`) to 1 (second row).

    Returns:
        Steps x gestures, as logits.
    """
    step_weights = weights[0] + camera_trust[:, None] * (weights[1] - weights[0])
    return (step_weights[..., None] * scores).sum(1)


def _embed_inputs(backend: Backend, name: str, inputs: Array) -> Array:
    projected = backend.apply_layer(f"{name}.0", inputs)
    return backend.apply_gelu(backend.apply_layer(f"{name}.1", projected))
