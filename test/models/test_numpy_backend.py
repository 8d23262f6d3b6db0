"""Inference in NumPy equals the torch network that training optimizes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from kv_gesture_ros.errors import InputError
from kv_gesture_ros.models.config import RefinerConfig, StreamingNetworkConfig
from kv_gesture_ros.models.io import PRETRAINED_DIRECTORY, ModelBundle, read_model
from kv_gesture_ros.models.numpy_backend import NumpyBackend
from kv_gesture_ros.models.refiner import Refiner
from kv_gesture_ros.models.refiner_graph import run_member, run_member_non_causally
from kv_gesture_ros.models.streaming_graph import (
    VisualInputs,
    run_auxiliary_head,
    run_non_causal_head,
    run_streaming_network,
)
from kv_gesture_ros.preprocessing.extractors import create_feature_extractor
from kv_gesture_ros.preprocessing.pose_features import POSE_FEATURE_COUNT


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.numpy(), atol=1e-11, rtol=0)


@pytest.mark.parametrize("feature_set", ["mdok-stream-1", "mdok-stream-2"])
@pytest.mark.parametrize(("layer_count", "scales"), [(1, (2, 4, 8)), (3, (1, 5))])
def test_numpy_blocks_equal_one_torch_pass(feature_set, layer_count, scales):
    torch.manual_seed(0)
    sizes = StreamingNetworkConfig(hidden=12, layers=layer_count, relation=6, scales=scales)
    changes = {"network": sizes, "features": feature_set, "embedding_width": 9}
    model = ModelBundle.from_config(read_model().config.model_copy(update=changes))
    network = model.network.double().eval().requires_grad_(False)
    for tensor in network.state_dict().values():
        tensor += 0.1 * torch.randn_like(tensor)
    features = torch.randn(2, 40, create_feature_extractor(feature_set).feature_count).double()
    image_mask = torch.rand(2, 40) < 0.8
    image_mask[:, 8:11] = False
    visual = VisualInputs(torch.randn(2, 40, 9).double(), torch.randint(6, (2, 40)), image_mask)
    expected = network(features, visual)

    backend, state = NumpyBackend(model.weights), None
    for window in (slice(0, 1), slice(1, 8), slice(8, 11), slice(11, 12), slice(12, 40)):
        block = VisualInputs(*(part[:, window].numpy() for part in visual))
        block = block if block.image_mask.any() else None
        output = run_streaming_network(backend, sizes, features[:, window].numpy(), block, state)
        state = output.state
        assert_close(output.log_probabilities, expected.log_probabilities[:, window])

    embedded, kinematic = expected.embedded, expected.kinematic
    actual_heads = (
        *run_non_causal_head(backend.get_child("hindsight"), embedded.numpy(), kinematic.numpy()),
        *run_auxiliary_head(backend.get_child("auxiliary_head"), kinematic.numpy()),
    )
    expected_heads = *network.hindsight(embedded, kinematic), *network.auxiliary_head(kinematic)
    for actual, expected_head in zip(actual_heads, expected_heads, strict=True):
        assert_close(actual, expected_head)


@pytest.mark.parametrize(
    "changes",
    [
        {"features": "mdok-stream-1"},
        {"embedding_width": 100},
        {"network": {"hidden": 7}},
        {"network": {"layers": 5}},
        {"network": {"scales": [2, 4, 8, 16]}},
        {"task": {"name": "other", "gestures": ["none", "first", "second"]}, "source": None},
    ],
)
def test_read_model_rejects_weights_of_another_config(tmp_path, changes):
    directory = shutil.copytree(PRETRAINED_DIRECTORY, tmp_path / "model")
    config_path = directory / "model.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | changes))
    with pytest.raises(InputError, match="not the weights that"):
        read_model(directory)


@pytest.mark.parametrize("index", [0, 1], ids=["kinematic", "camera"])
def test_numpy_refiner_blocks_equal_one_torch_pass(index):
    torch.manual_seed(0)
    changes = {"refiner": RefinerConfig(members=1, hidden=12, components=5)}
    refiner = Refiner(read_model().config.model_copy(update=changes))
    member = refiner.double().eval().requires_grad_(False).get_members()[index]
    features, components = (torch.randn(2, 30, dim).double() for dim in (POSE_FEATURE_COUNT, 5))
    image_mask = torch.rand(2, 30) < 0.8
    expected = member(features, components, image_mask)

    backend = refiner.create_numpy_backend().get_child("members").get_child(str(index))

    def run_window(window, state):
        inputs = [part[:, window].numpy() for part in (features, components, image_mask)]
        return run_member(backend, inputs[0], inputs[1] if index else None, inputs[2], state)

    state = None
    for window in (slice(0, 1), slice(1, 12), slice(12, 30)):
        output = run_window(window, state)
        state = output.state
        assert_close(output.log_probabilities, expected.log_probabilities[:, window])
    assert_close(
        run_member_non_causally(backend, run_window(slice(None), None)),
        member.classify_non_causally(expected, torch.ones_like(image_mask)),
    )


@pytest.mark.parametrize("key", ["members", "components", "hidden"])
def test_refiner_of_other_size_is_rejected(tmp_path, key):
    source = Path(__file__).parents[1] / "stored/model_refiner"
    directory = shutil.copytree(source, tmp_path / "model")
    config = json.loads((directory / "model.json").read_text())
    config["refiner"][key] += 1
    (directory / "model.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="not the weights"):
        read_model(directory)
