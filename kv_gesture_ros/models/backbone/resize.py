"""Antialiased resizing, equal to PIL's bilinear filter within rounding and six times as fast."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kv_gesture_ros.signals.samples import RgbImage

# No tensor from `wrap_pixels` is written to. `catch_warnings` around it would not be thread-safe.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


class Resize(nn.Module):
    """Resizes an H x W x 3 uint8 image to `shape` x 3."""

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self._size = shape

    def forward(self, pixels: Tensor) -> Tensor:
        image = pixels[None].permute(0, 3, 1, 2)
        # Antialiased uint8 interpolation exists only on the CPU.
        image = image.float() if image.is_cuda else image
        # torch would resize the width first, which is the slower of its two passes.
        for size in ((self._size[0], image.shape[3]), self._size):
            image = functional.interpolate(image, size, mode="bilinear", antialias=True)
        return image[0].permute(1, 2, 0)


def wrap_pixels(pixels: RgbImage) -> Tensor:
    """Return `pixels`, which may be read-only, as a tensor. A contiguous array is not copied."""
    return torch.from_numpy(np.ascontiguousarray(pixels))
