"""torch's layers in NumPy, for inference with `streaming_graph`."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import expit, ndtr

from kv_gesture_ros.signals.samples import FloatArray, IndexArray

LAYER_NORM_EPSILON = 1e-5


class NumpyBackend:
    """A `Backend` on stored weights. It computes in float64, so batching does not alter labels.

    Args:
        weights: A module's `state_dict` as arrays. Each is converted on first use.
    """

    xp: Any = np

    def __init__(self, weights: Mapping[str, FloatArray]) -> None:
        self._stored_weights = weights
        self._child_names = {key.partition(".")[0] for key in weights}
        self._weights: dict[str, FloatArray] = {}
        self._children: dict[str, Self] = {}

    def get_child(self, name: str) -> Self:
        if name not in self._children:
            items, prefix = self._stored_weights.items(), f"{name}."
            self._children[name] = type(self)(
                {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)}
            )
        return self._children[name]

    def has_child(self, name: str) -> bool:
        return name in self._child_names

    def apply_layer(self, name: str, inputs: FloatArray) -> FloatArray:
        weight, bias = self.get_weight(f"{name}.weight"), self.get_weight(f"{name}.bias")
        if weight.ndim == 1:
            return _normalize_layer(inputs, weight, bias)
        if weight.ndim == 2:
            return _apply_linear(inputs, weight, bias)
        return _convolve_groups(inputs, weight, bias)

    def apply_gru(
        self, name: str, inputs: FloatArray, state: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        final_states: list[FloatArray] = []
        while f"{name}.bias_hh_l{(layer := len(final_states))}" in self._stored_weights:
            input_weight, input_bias, weight, bias = self._get_recurrent_weights(name, layer)
            initial = np.zeros((len(inputs), weight.shape[1])) if state is None else state[layer]
            projected = _apply_linear(inputs, input_weight, input_bias)
            sequences = zip(projected, initial, strict=True)
            inputs = np.array([_scan_gru(*sequence, weight, bias) for sequence in sequences])
            final_states.append(inputs[:, -1])
        if not final_states:
            raise KeyError(f"the weights have no GRU {name!r}")
        return inputs, np.array(final_states)

    def apply_lstm(
        self, name: str, inputs: FloatArray, state: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        input_weight, input_bias, weight, bias = self._get_recurrent_weights(name, 0)
        projected = _apply_linear(inputs, input_weight, input_bias + bias)
        state = np.zeros((len(inputs), 2, weight.shape[1])) if state is None else state.copy()
        sequences = zip(projected, state, strict=True)
        return np.array([_scan_lstm(*sequence, weight) for sequence in sequences]), state

    def apply_dropout(self, name: str, inputs: FloatArray) -> FloatArray:
        return inputs

    def standardize_embeddings(self, embeddings: FloatArray) -> FloatArray:
        mean, scale = self.get_weight("embedding_mean"), self.get_weight("embedding_scale")
        return (embeddings - mean) / scale

    def apply_gelu(self, inputs: FloatArray) -> FloatArray:
        outputs: FloatArray = inputs * ndtr(inputs)
        return outputs

    def apply_sigmoid(self, inputs: FloatArray) -> FloatArray:
        outputs: FloatArray = expit(inputs)
        return outputs

    def apply_log_softmax(self, inputs: FloatArray) -> FloatArray:
        outputs: FloatArray = inputs - np.logaddexp.reduce(inputs, axis=-1, keepdims=True)
        return outputs

    def gather_lagged_steps(self, history: FloatArray, lags: IndexArray) -> FloatArray:
        length = history.shape[1]
        indices = np.maximum(np.arange(length - lags.shape[1], length) - lags, 0)
        return history[np.arange(len(history))[:, None], indices]

    def create_zeros(self, like: FloatArray, shape: tuple[int, ...]) -> FloatArray:
        return np.zeros(shape)

    def get_weight(self, key: str) -> FloatArray:
        """Return the parameter or buffer `key` in float64."""
        if key not in self._weights:
            self._weights[key] = self._stored_weights[key].astype(float)
        return self._weights[key]

    def _get_recurrent_weights(self, name: str, layer: int) -> list[FloatArray]:
        keys = "weight_ih", "bias_ih", "weight_hh", "bias_hh"
        return [self.get_weight(f"{name}.{key}_l{layer}") for key in keys]


def _apply_linear(inputs: FloatArray, weight: FloatArray, bias: FloatArray) -> FloatArray:
    outputs: FloatArray = inputs.reshape(-1, inputs.shape[-1]) @ weight.T  # one BLAS call
    outputs += bias
    return outputs.reshape(*inputs.shape[:-1], -1)


def _normalize_layer(inputs: FloatArray, weight: FloatArray, bias: FloatArray) -> FloatArray:
    centered = inputs - inputs.sum(axis=-1, keepdims=True) / len(weight)
    variance = np.square(centered).sum(axis=-1, keepdims=True) / len(weight)
    outputs: FloatArray = centered / np.sqrt(variance + LAYER_NORM_EPSILON) * weight + bias
    return outputs


def _convolve_groups(inputs: FloatArray, weight: FloatArray, bias: FloatArray) -> FloatArray:
    """Apply an unpadded, grouped `Conv1d` to batch x channels x steps."""
    (batch_size, channel_count, length), kernel_size = inputs.shape, weight.shape[2]
    group_count, window_size = channel_count // weight.shape[1], math.prod(weight.shape[1:])
    step_count = length - kernel_size + 1
    windows = inputs[..., np.arange(kernel_size)[:, None] + np.arange(step_count)]
    products = weight.reshape(group_count, -1, window_size) @ np.ascontiguousarray(windows).reshape(
        batch_size, group_count, window_size, step_count
    )
    outputs: FloatArray = products.reshape(batch_size, -1, step_count) + bias[:, None]
    return outputs


def _scan_gru(
    projected: FloatArray, hidden: FloatArray, weight: FloatArray, bias: FloatArray
) -> FloatArray:
    """Run one GRU layer on one sequence. `projected` is its input projection, and is modified."""
    size = len(hidden)
    outputs, buffer = np.empty((len(projected), size)), np.empty(3 * size)
    gates, candidate = buffer[: 2 * size], buffer[2 * size :]
    reset, update, candidate_bias = gates[:size], gates[size:], bias[2 * size :]
    projected[:, : 2 * size] += bias[: 2 * size]
    # In-place operations, because their overhead is half of the time of a step.
    for gate_inputs, candidate_inputs, output in zip(
        projected[:, : 2 * size], projected[:, 2 * size :], outputs, strict=True
    ):
        weight.dot(hidden, buffer)
        gates += gate_inputs
        expit(gates, gates)
        candidate += candidate_bias
        candidate *= reset
        candidate += candidate_inputs
        np.tanh(candidate, candidate)
        hidden = np.subtract(hidden, candidate, output)
        hidden *= update
        hidden += candidate
    return outputs


def _scan_lstm(projected: FloatArray, state: FloatArray, weight: FloatArray) -> FloatArray:
    """Run an LSTM on one sequence's input projection. `state` (hidden, cell) is updated."""
    hidden, cell = state
    outputs, gates = np.empty((len(projected), len(hidden))), np.empty((4, len(hidden)))
    flat_gates, (input_gate, forget_gate, candidate, output_gate) = gates.reshape(-1), gates
    for step_inputs, output in zip(projected, outputs, strict=True):
        weight.dot(hidden, flat_gates)
        flat_gates += step_inputs
        np.tanh(candidate, output)
        expit(flat_gates, flat_gates)
        output *= input_gate
        cell *= forget_gate
        cell += output
        hidden = np.tanh(cell, output)
        hidden *= output_gate
    state[0] = hidden
    return outputs
