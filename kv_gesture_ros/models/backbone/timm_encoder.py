"""Loading of timm networks as frozen image encoders."""

import hashlib
import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from kv_gesture_ros.models.config import BackboneConfig


class ImageEncoder(nn.Module):
    """Normalizes and encodes an H x W x 3 image with values from 0 to 255.

    With a `stage`, the output is that stage's feature map, and later stages are skipped. With
    `config.grid`, it is the feature map at `config.depth`, pooled to that grid and flattened.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: Any, stage: int | None, config: BackboneConfig | None = None
    ) -> None:
        super().__init__()
        self._grid = config.grid if config and stage is None else None
        if config and hasattr(network, "set_input_size"):  # transformers have position embeddings
            network.set_input_size(img_size=config.input_shape)
        if config and self._grid:
            stage = math.ceil(config.depth * len(network.feature_info)) - 1
        self.network: Any = _fold_batch_norms(network.eval().requires_grad_(False))
        self._stage = stage
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(network.pretrained_cfg[name]))

    @property
    def is_whole_resnet(self) -> bool:
        return isinstance(self.network, timm.models.ResNet) and self._stage is None

    def forward(self, pixels: Tensor) -> Tensor:
        image = self.normalize_images(pixels[None])
        embedding: Tensor = (
            self.network(image) if self._stage is None else self._extract_feature_map(image)
        )
        if self._grid:
            embedding = functional.adaptive_avg_pool2d(embedding, self._grid).flatten(1)
        return embedding[0].float()

    def normalize_images(self, pixels: Tensor) -> Tensor:
        """Convert N x H x W x 3 pixels to the network's N x 3 x H x W input."""
        return ((pixels.to(self.mean.dtype) - self.mean) / self.std).permute(0, 3, 1, 2)

    def compute_identity(self, input_shape: tuple[int, int], precision: str) -> str:
        """Return a hash of the architecture, weights, `input_shape` and `precision`."""
        digest = hashlib.sha256(f"{self} {input_shape} {precision}".encode())
        for weights in self.state_dict().values():
            digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()

    def extra_repr(self) -> str:
        return f"stage={self._stage}, grid={self._grid}"

    def _extract_feature_map(self, image: Tensor) -> Any:
        return self.network.forward_intermediates(
            image, [self._stage], norm=bool(self._grid), stop_early=True, intermediates_only=True
        )[0]


def load_timm_network(name: str) -> nn.Module:
    """Load a pretrained network without its classifier.

    Args:
        name: A timm model name, or a directory in the Hub's layout.

    Returns:
        The network, whose output is the pooled embedding.
    """
    directory, overlay = Path(name).expanduser(), None
    if directory.is_dir():
        name = f"local-dir:{directory}"
    elif cached := _find_cached_weights(name):  # avoids a Hub request at every start
        overlay = {"file": str(cached)}
    network: nn.Module = timm.create_model(
        name, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay
    )
    return network


def list_weight_sources(name: str) -> list[Path]:
    """Return the paths that change with the weights of `name`. It is empty if they are unknown."""
    if (directory := Path(name).expanduser()).is_dir():
        return [directory.resolve(), *directory.resolve().iterdir()]
    cached = _find_cached_weights(name)
    return [cached, cached.parents[2] / "refs" / "main"] if cached else []


def _find_cached_weights(name: str) -> Path | None:
    hub_id = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    cached = hub_id and try_to_load_from_cache(hub_id, "model.safetensors")
    return Path(cached) if cached and isinstance(cached, str) else None


def _fold_batch_norms(network: nn.Module) -> nn.Module:
    """Merge each plain batch norm of a ResNet into the convolution before it."""
    if isinstance(network, timm.models.ResNet):
        for parent in list(network.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, norm_name, nn.Identity())
    return network
