"""The adapter through which `streaming_graph` runs on torch modules."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from kv_gesture_ros.models.layers import EmbeddingInput


class TorchBackend:
    """A `Backend` on the submodules of `module`."""

    xp: Any = torch

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def get_child(self, name: str) -> Self:
        return type(self)(self._module.get_submodule(name))

    def has_child(self, name: str) -> bool:
        return getattr(self._module, name) is not None

    def apply_layer(self, name: str, inputs: Tensor) -> Tensor:
        outputs: Tensor = self._module.get_submodule(name)(inputs)
        return outputs

    def apply_gru(self, name: str, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        outputs, next_state = self._module.get_submodule(name)(inputs, state)
        return outputs, next_state

    apply_lstm = apply_gru

    def apply_dropout(self, name: str, inputs: Tensor) -> Tensor:
        return self.apply_layer(name, inputs)

    def standardize_embeddings(self, embeddings: Tensor) -> Tensor:
        assert isinstance(self._module, EmbeddingInput)
        return self._module.standardize_embeddings(embeddings)

    def apply_gelu(self, inputs: Tensor) -> Tensor:
        return functional.gelu(inputs)

    def apply_sigmoid(self, inputs: Tensor) -> Tensor:
        return inputs.sigmoid()

    def apply_log_softmax(self, inputs: Tensor) -> Tensor:
        return inputs.log_softmax(dim=-1)

    def gather_lagged_steps(self, history: Tensor, lags: Tensor) -> Tensor:
        _, length, width = history.shape
        indices = torch.arange(length - lags.shape[1], length, device=history.device) - lags
        return history.gather(1, indices.clamp(min=0)[..., None].expand(-1, -1, width))

    def create_zeros(self, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        return like.new_zeros(shape)
