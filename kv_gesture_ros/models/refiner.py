"""The refiner: an ensemble on wrist rotation and video, mixed with the streaming network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from kv_gesture_ros.models.config import ModelConfig, StreamingNetworkConfig
from kv_gesture_ros.models.fusion import StreamingRelationAttention
from kv_gesture_ros.models.numpy_backend import NumpyBackend
from kv_gesture_ros.models.refiner_graph import (
    RELATION_SCALES,
    MemberOutput,
    list_visual_dims,
    run_member,
    run_member_non_causally,
)
from kv_gesture_ros.models.torch_backend import TorchBackend
from kv_gesture_ros.preprocessing.pose_features import POSE_FEATURE_COUNT

RELATION_DIM = 24
CHANNEL_DROPOUT = 0.15
# Without and with the camera, for the streaming network, the kinematic and the camera members.
PRIOR_MIX = ((0.4, 0.6, 0.0), (0.25, 0.25, 0.5))


class ChannelDropout(nn.Module):
    """Applies one dropout mask to all steps of a sequence."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        return values * functional.dropout(torch.ones_like(values[:, :1]), CHANNEL_DROPOUT)


class RefinerMember(nn.Module):
    """An LSTM classifier, with a backward LSTM for offline labeling.

    Args:
        class_count: The number of gestures.
        hidden_dim: The width of all layers.
        visual_dim: The number of visual inputs, or 0 for a kinematic member.
    """

    def __init__(self, class_count: int, hidden_dim: int, visual_dim: int) -> None:
        super().__init__()
        self.uses_camera = visual_dim > 0
        self.dropout = ChannelDropout()
        self.kinematic = _create_embedding_layer(POSE_FEATURE_COUNT, hidden_dim)
        self.recurrent = nn.LSTM(hidden_dim, hidden_dim, batch_first=True)
        self.backward = nn.LSTM(hidden_dim, hidden_dim, batch_first=True)
        self.causal_head = nn.Linear(hidden_dim, class_count)
        self.non_causal_head = nn.Linear(2 * hidden_dim, class_count)
        if self.uses_camera:
            self.visual = _create_embedding_layer(visual_dim, hidden_dim)
            fusion_config = StreamingNetworkConfig(
                hidden=hidden_dim, relation=RELATION_DIM, scales=RELATION_SCALES
            )
            self.fusion = StreamingRelationAttention(fusion_config, hidden_dim)
            self.fusion_projection = nn.Linear(RELATION_DIM, hidden_dim)

    def forward(self, features: Tensor, components: Tensor, image_mask: Tensor) -> MemberOutput:
        """Run `run_member` on whole sequences. A kinematic member ignores `components`."""
        visual = components if self.uses_camera else None
        return run_member(TorchBackend(self), features, visual, image_mask)

    def classify_non_causally(self, output: MemberOutput, valid_mask: Tensor) -> Tensor:
        """Run `run_member_non_causally`."""
        scores: Tensor = run_member_non_causally(TorchBackend(self), output, valid_mask)
        return scores


class Refiner(nn.Module):
    """The members, their input statistics and the mixing weights.

    Attributes:
        projection: Maps an embedding to its scaled principal components.
        position_regression: Maps centered components to both tools' centered positions.
        explained_variance: The R^2 of `position_regression` with a working camera.
        mix: Weights of log-probabilities, as (live, offline) x the shape of `PRIOR_MIX`.
    """

    feature_mean: Tensor
    feature_scale: Tensor
    projection: Tensor
    position_regression: Tensor
    explained_variance: Tensor
    mix: Tensor

    def __init__(self, model_config: ModelConfig) -> None:
        super().__init__()
        config, embedding_dim = model_config.refiner, model_config.embedding_width
        assert config
        visual_dims = list_visual_dims(model_config)
        component_count = visual_dims[-1]
        self.members = nn.ModuleList(
            RefinerMember(len(model_config.task.gestures), config.hidden, visual_dim)
            for visual_dim in visual_dims
        )
        self.register_buffer("feature_mean", torch.zeros(POSE_FEATURE_COUNT))
        self.register_buffer("feature_scale", torch.ones(POSE_FEATURE_COUNT))
        self.register_buffer("projection", torch.zeros(embedding_dim, component_count))
        self.register_buffer("position_regression", torch.zeros(component_count, 6))
        self.register_buffer("explained_variance", torch.ones(()))
        self.register_buffer("mix", torch.tensor([PRIOR_MIX, PRIOR_MIX]))

    def get_members(self) -> list[RefinerMember]:
        """Return the kinematic members, followed by the camera members."""
        return [member for member in self.members if isinstance(member, RefinerMember)]

    def standardize_features(self, features: Tensor) -> Tensor:
        """Return pose features shifted and scaled by the training set's statistics."""
        return (features - self.feature_mean) / self.feature_scale

    def create_numpy_backend(self) -> NumpyBackend:
        """Return the current weights, for inference."""
        return NumpyBackend({key: value.cpu().numpy() for key, value in self.state_dict().items()})


def _create_embedding_layer(input_dim: int, output_dim: int) -> nn.Module:
    return nn.ModuleList([nn.Linear(input_dim, output_dim), nn.LayerNorm(output_dim)])
