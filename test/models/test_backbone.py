import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from kv_gesture_ros.errors import InputError
from kv_gesture_ros.models.backbone.embedder import Backbone
from kv_gesture_ros.models.backbone.int8_convolution import QuantizedConvolution
from kv_gesture_ros.models.backbone.quantization import (
    generate_calibration_images,
    quantize_encoder,
)
from kv_gesture_ros.models.backbone.timm_encoder import ImageEncoder, load_timm_network
from kv_gesture_ros.models.config import BackboneConfig
from kv_gesture_ros.models.device import limit_to_one_thread

CONFIG, CPU = BackboneConfig(), torch.device("cpu")


@pytest.fixture(scope="module")
def reference_embeddings():
    """Pairs of an image (photographs, dark photographs, random blocks) and its timm embedding."""
    photographs = load_sample_images().images
    blocks = (np.random.default_rng(0).integers(0, 256, (n, 16, 3), np.uint8) for n in (9, 9, 4))
    images = [*photographs, *(photograph // 4 for photograph in photographs)]
    images += [pixels.repeat(60, axis=0).repeat(60, axis=1) for pixels in blocks]
    reference = timm.create_model(CONFIG.name, pretrained=True, num_classes=0).eval()
    mean, std = (
        torch.tensor(reference.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std")
    )

    def embed_image(pixels):
        resized = Image.fromarray(pixels).resize((CONFIG.image_size,) * 2, Image.BILINEAR)
        image = torch.tensor(np.array(resized)).permute(2, 0, 1)[None] / 255
        return reference((image - mean) / std).detach()

    return [(pixels, embed_image(pixels)) for pixels in images]


def compute_min_cosine(embed_image, reference_embeddings):
    return min(
        torch.cosine_similarity(torch.as_tensor(embed_image(p)), reference)
        for p, reference in reference_embeddings
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("fp32", ["0", "1"])
def test_backbone_matches_timm(device, fp32, reference_embeddings, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    monkeypatch.setenv("KV_GESTURE_FP32", fp32)
    backbone = Backbone.from_config(CONFIG, torch.device(device))
    assert (backbone.precision == "f32") == (fp32 == "1")
    is_like_pil = (device, fp32) == ("cpu", "1")  # CUDA's resize does not round to bytes
    assert compute_min_cosine(backbone.embed_image, reference_embeddings) > (
        0.999 if is_like_pil else 0.99
    )


def test_quantization_is_thread_independent_and_cannot_overflow():
    encoder, images = (
        ImageEncoder(load_timm_network(CONFIG.name), None),
        generate_calibration_images(64),
    )
    with limit_to_one_thread():
        single_threaded, _ = quantize_encoder(encoder, images)
        torch.set_num_threads(3)
        multi_threaded, _ = quantize_encoder(encoder, images)
        pixels = torch.from_numpy(images[0])
        assert torch.equal(single_threaded(pixels), multi_threaded(pixels))
    convs = [
        module for module in single_threaded.modules() if isinstance(module, QuantizedConvolution)
    ]
    assert len(convs) == 18
    for conv in convs:
        pairs = conv.integer_weights.split(2, dim=1)
        assert 255 * max(pair.sum(dim=1).abs().max() for pair in pairs) < 2**15


@pytest.mark.parametrize("seed", range(3))
def test_error_compensation_halves_the_error_on_smooth_images(seed):
    torch.manual_seed(seed)
    conv = torch.nn.Conv2d(3, 16, 5, padding=2).requires_grad_(False)
    coarse = torch.randint(-100, 100, (8, 3, 6, 6)).float()
    smooth = torch.nn.functional.interpolate(coarse, (48, 48), mode="bilinear").round()
    calibration, held_out = smooth.split(4)
    errors = [
        (quantized(held_out) - conv(held_out)).norm() / conv(held_out).norm()
        for quantized in (
            QuantizedConvolution(conv, calibration, torch.ones(3), torch.full((3,), 128.0), flag)
            for flag in (False, True)
        )
    ]
    assert 2 * errors[1] < errors[0] < 0.02


def test_backbone_rejects_inaccurate_int8():
    torch.manual_seed(0)
    signed = timm.create_model("resnet10t", act_layer="tanh", num_classes=0, zero_init_last=False)
    assert Backbone.from_network(signed, BackboneConfig(image_size=64), CPU).precision != "int8"


def test_cached_backbone_loads_without_network_telemetry_or_timm():
    Backbone.from_config(BackboneConfig(), torch.device("cpu"))
    code = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(3))
from kv_gesture_ros.recognizer import Recognizer
assert Recognizer(device="cpu").backbone.shape == (512,)
assert sys.modules["openvino_telemetry"] is None
assert "timm" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_backbone_loads_from_directory_and_rejects_empty_directory(tmp_path):
    config, cpu = BackboneConfig(name=str(tmp_path)), torch.device("cpu")
    with pytest.raises(InputError, match="turn the camera off"):
        Backbone.from_config(config, cpu)
    network = timm.create_model("resnet18.a1_in1k")
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    assert Backbone.from_config(config, cpu).shape == (512,)
