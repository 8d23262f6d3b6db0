"""Model serialization: a directory with `model.json` and `weights.safetensors`, without pickle.

Only the functions that create a torch network import torch.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from kv_gesture_ros.errors import InputError
from kv_gesture_ros.models.config import (
    FORMAT_VERSION,
    ClipNetworkConfig,
    ModelConfig,
    StreamingNetworkConfig,
)
from kv_gesture_ros.models.numpy_backend import NumpyBackend
from kv_gesture_ros.models.refiner_graph import (
    list_visual_dims,
    run_member,
    run_member_non_causally,
)
from kv_gesture_ros.models.streaming_graph import (
    VisualInputs,
    run_auxiliary_head,
    run_non_causal_head,
    run_streaming_network,
)
from kv_gesture_ros.preprocessing.extractors import create_feature_extractor
from kv_gesture_ros.preprocessing.pose_features import POSE_FEATURE_COUNT
from kv_gesture_ros.signals.samples import FloatArray
from kv_gesture_ros.utils.config import validate_config
from kv_gesture_ros.utils.files import write_atomically

if TYPE_CHECKING:
    from kv_gesture_ros.models.kv_sim2real import KVSim2Real
    from kv_gesture_ros.models.streaming import StreamingNetwork

PRETRAINED_DIRECTORY = Path(__file__).parent / "pretrained"
CONFIG_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"


class ModelBundle(NamedTuple):
    """A network and its configuration."""

    config: ModelConfig
    network: "StreamingNetwork | KVSim2Real"

    @property
    def weights(self) -> dict[str, FloatArray]:
        """A copy of the network's current weights."""
        return {
            name: tensor.cpu().numpy().copy() for name, tensor in self.network.state_dict().items()
        }

    @classmethod
    def from_config(cls, config: ModelConfig) -> Self:
        """Create the network that `config` describes, with randomly initialized weights."""
        from kv_gesture_ros.models.kv_sim2real import KVSim2Real
        from kv_gesture_ros.models.streaming import StreamingNetwork

        if isinstance(config.network, ClipNetworkConfig):
            class_count = len(config.task.gestures) - 1  # without `none`
            return cls(config, KVSim2Real(class_count, config.embedding_width, config.network.mix))
        return cls(config, StreamingNetwork(config))


class StoredModel:
    """A model directory's content. A streaming model runs on `weights` alone, without torch.

    Args:
        directory: The model directory, of any released format.

    Attributes:
        config: The configuration, migrated to `FORMAT_VERSION`.
        weights: The arrays of the weights file.

    Raises:
        InputError: If a file is missing, corrupt or of a newer format.
    """

    def __init__(self, directory: Path) -> None:
        self.config = _read_config(directory / CONFIG_FILE)
        self._weights_path = directory / WEIGHTS_FILE
        with self._translate_errors():
            self.weights: dict[str, FloatArray] = load(self._weights_path.read_bytes())
            if not all(np.isfinite(array).all() for array in self.weights.values()):
                raise ValueError("a weight is not finite")
            _check_streaming_weights(self.config, self.weights)

    @cached_property
    def network(self) -> "StreamingNetwork | KVSim2Real":
        """The torch network, frozen and in evaluation mode. Raises `InputError` on a mismatch."""
        import torch

        network = ModelBundle.from_config(self.config).network
        with self._translate_errors():
            network.load_state_dict({k: torch.tensor(v) for k, v in self.weights.items()})
        return network.eval().requires_grad_(False)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError, RuntimeError, LookupError, ValueError):
            raise InputError(
                f"{self._weights_path}: missing, damaged or not the weights that {CONFIG_FILE} "
                "describes. Copy the whole model directory again."
            ) from None


type Model = ModelBundle | StoredModel


def save_model(model: ModelBundle, directory: Path) -> None:
    """Write a model atomically.

    Args:
        model: The model to save.
        directory: The output directory.
    """
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / CONFIG_FILE).write_text(
            model.config.model_dump_json(indent=2) + "\n", "utf-8"
        )
        (temporary_directory / WEIGHTS_FILE).write_bytes(save(model.weights))


def read_model(directory: str | Path | None = None) -> StoredModel:
    """Read a model for inference, without importing torch.

    Args:
        directory: The model directory, or None for the pretrained model.

    Returns:
        The model, migrated to `FORMAT_VERSION`.

    Raises:
        InputError: If a file is missing, corrupt or of a newer format.
    """
    return StoredModel(Path(directory).expanduser() if directory else PRETRAINED_DIRECTORY)


def load_model(directory: str | Path | None = None) -> ModelBundle:
    """Load a model of any released format, frozen and in evaluation mode.

    Args:
        directory: The model directory, or None for the pretrained model.

    Returns:
        The model, migrated to `FORMAT_VERSION`.

    Raises:
        InputError: If a file is missing, corrupt or of a newer format.
    """
    model = read_model(directory)
    return ModelBundle(model.config, model.network)


def _check_streaming_weights(config: ModelConfig, weights: dict[str, FloatArray]) -> None:
    """Run one step, which raises `LookupError` or `ValueError` if `weights` do not fit `config`."""
    if not isinstance(network := config.network, StreamingNetworkConfig):
        return
    backend, visual_inputs = NumpyBackend(weights), None
    features = np.zeros((1, 1, create_feature_extractor(config.features).feature_count))
    if config.embedding_width and not config.refiner:
        embeddings = np.zeros((1, 1, config.embedding_width))
        visual_inputs = VisualInputs(embeddings, np.zeros((1, 1), int), np.ones((1, 1), bool))
    output = run_streaming_network(backend, network, features, visual_inputs)
    if network.hindsight:
        run_non_causal_head(backend.get_child("hindsight"), output.embedded, output.kinematic)
    if config.auxiliary_head:
        run_auxiliary_head(backend.get_child("auxiliary_head"), output.kinematic)
    actual = output.log_probabilities.shape[2], np.asarray(output.state.recurrent).shape
    expected = len(config.task.gestures), (network.layers, 1, network.hidden)
    if actual != expected:
        raise ValueError(f"expected the class count and state shape {expected}, found {actual}")
    if config.refiner:
        _check_refiner_weights(config, backend.get_child("refiner"))


def _check_refiner_weights(config: ModelConfig, backend: NumpyBackend) -> None:
    assert config.refiner
    sizes = config.refiner.hidden, len(config.task.gestures)
    visual_dims, members = list_visual_dims(config), backend.get_child("members")
    expected = {
        "feature_mean": (POSE_FEATURE_COUNT,),
        "feature_scale": (POSE_FEATURE_COUNT,),
        "projection": (config.embedding_width, visual_dims[-1]),
        "position_regression": (visual_dims[-1], 6),
        "explained_variance": (),
        "mix": (2, 2, 3),
    }
    if any(backend.get_weight(key).shape != shape for key, shape in expected.items()):
        raise ValueError(f"expected the refiner's statistics in the shapes {expected}")
    if members.has_child(str(len(visual_dims))):
        raise ValueError(f"expected only {len(visual_dims)} members")
    features, image_mask = np.zeros((1, 1, POSE_FEATURE_COUNT)), np.ones((1, 1), bool)
    for index, dim in enumerate(visual_dims):
        member = members.get_child(str(index))
        output = run_member(member, features, np.zeros((1, 1, dim)) if dim else None, image_mask)
        actual = output.hidden_states.shape[2], run_member_non_causally(member, output).shape[2]
        if actual != sizes:
            raise ValueError(f"expected a member's width and class count {sizes}, found {actual}")


def _read_config(path: Path) -> ModelConfig:
    if not path.is_file():
        raise InputError(
            f"{path.parent}: not a model, as it has no {CONFIG_FILE}. "
            "Pass a directory that `kv-gesture train` or `adapt` wrote."
        )
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error}). Copy the model directory again.") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path}: format {version} is newer than the {FORMAT_VERSION} that this release reads. "
            "Upgrade kv_gesture_ros."
        )
    config = validate_config(ModelConfig, content, path)
    network = config.network
    if version == 1 and isinstance(network, StreamingNetworkConfig):  # no non-causal head
        network = network.model_copy(update={"hindsight": 0})
    # Format 3 adds only optional keys to an adapted model's profile.
    return config.model_copy(update={"format_version": FORMAT_VERSION, "network": network})
