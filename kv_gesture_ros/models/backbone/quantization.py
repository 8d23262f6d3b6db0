"""Post-training int8 quantization of a ResNet, for CPUs without half precision."""

import copy
from functools import partial

import cv2
import numpy as np
import torch
from timm.models.resnet import BasicBlock, ResNet
from torch import Tensor, nn

from kv_gesture_ros.models.backbone.int8_convolution import MAX_INPUT, QuantizedConvolution
from kv_gesture_ros.models.backbone.timm_encoder import ImageEncoder
from kv_gesture_ros.models.device import limit_to_one_thread
from kv_gesture_ros.signals.samples import RgbImage

CALIBRATION_IMAGE_COUNT = 7
# Factor on the calibrated activation range, at the first and the last convolution. Late layers
# respond to objects, which the calibration images lack.
HEADROOM = (1.0, 2.0)
# Later layers amplify the errors of these. They are quantized per channel, which is safe because
# the calibration images activate all their channels.
STEM, FIRST_STAGE = "conv1", "layer1."
# Layers that stay in fp32, by block type. `conv1.` is a stem of several layers. With bottleneck
# blocks, the first stage is too small a share of the time to be worth its error.
BASIC_FP32_PREFIXES, BOTTLENECK_FP32_PREFIXES = ("conv1.", "layer1.0."), (STEM, FIRST_STAGE)


def generate_calibration_images(size: int) -> list[RgbImage]:
    """Generate deterministic calibration images, so that no dataset is needed.

    Args:
        size: The side length in pixels.

    Returns:
        Images of random ellipses, and a checkerboard for maximum edge contrast.
    """
    rng = np.random.default_rng(0)
    images = [
        _draw_random_ellipses(size, ellipse_count, rng)
        for ellipse_count in np.geomspace(10, 2000, CALIBRATION_IMAGE_COUNT).astype(int)
    ]
    images[1::4] = [image // 4 for image in images[1::4]]
    squares = np.arange(size) // (4 + np.arange(size) // 40)
    checkerboard = (squares[:, None, None] + squares[:, None] + np.zeros(3)) % 2 * 255
    return [*images, checkerboard.astype(np.uint8)]


def quantize_encoder(encoder: ImageEncoder, images: list[RgbImage]) -> tuple[ImageEncoder, Tensor]:
    """Quantize a copy of an encoder.

    Args:
        encoder: The fp32 encoder of a whole ResNet, with batch norms folded.
        images: The calibration images.

    Returns:
        The quantized copy, and the fp32 embeddings of `images`.
    """
    encoder = copy.deepcopy(encoder)
    convs = _find_quantizable_layers(encoder.network)
    late_names = [name for name in convs if not name.startswith((STEM, FIRST_STAGE))]
    headrooms = dict(zip(late_names, np.geomspace(*HEADROOM, len(late_names)), strict=True))
    replacements: dict[str, QuantizedConvolution] = {}

    def quantize_layer(name: str, conv: nn.Conv2d, arguments: tuple[Tensor]) -> None:
        (inputs,) = arguments
        if name == STEM:  # this recovers the pixels exactly
            replacements[name] = QuantizedConvolution(
                conv, inputs, 1 / encoder.std, encoder.mean, compensate_errors=True
            )
        elif name.startswith(FIRST_STAGE):
            replacements[name] = QuantizedConvolution.from_channel_ranges(conv, inputs)
        else:
            max_input = inputs.max().clamp(min=1e-6) * headrooms[name]
            replacements[name] = QuantizedConvolution(conv, inputs, max_input / MAX_INPUT)

    for name, conv in convs.items():
        conv.register_forward_pre_hook(partial(quantize_layer, name))
    # Reductions depend on the thread count, and the node and `label` must quantize identically.
    with limit_to_one_thread(), torch.no_grad():
        embeddings = encoder.network(encoder.normalize_images(torch.from_numpy(np.stack(images))))
    for name, replacement in replacements.items():
        encoder.network.set_submodule(name, replacement)
    return encoder, embeddings


def _draw_random_ellipses(size: int, ellipse_count: int, rng: np.random.Generator) -> RgbImage:
    image = np.full((size, size, 3), rng.uniform(0, 255, 3), np.uint8)
    saturation = rng.uniform()
    for _ in range(ellipse_count):
        color = saturation * rng.uniform(0, 255, 3) + (1 - saturation) * rng.uniform(0, 255)
        axes = size * min(0.015 / rng.uniform(5e-4) ** 0.7, 0.5) * rng.uniform(0.1, 2, 2)
        box = rng.uniform(0, size, 2).tolist(), axes.tolist(), rng.uniform(0, 180)
        cv2.ellipse(image, box, color.tolist(), cv2.FILLED, cv2.LINE_AA)
    return image


def _find_quantizable_layers(network: ResNet) -> dict[str, nn.Conv2d]:
    has_basic_blocks = isinstance(network.get_submodule("layer1.0"), BasicBlock)
    fp32_prefixes = BASIC_FP32_PREFIXES if has_basic_blocks else BOTTLENECK_FP32_PREFIXES
    return {
        name: module
        for name, module in network.named_modules()
        if type(module) is nn.Conv2d
        and module.groups == 1
        and module.bias is not None
        and not name.startswith(fp32_prefixes)
    }
