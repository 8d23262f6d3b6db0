"""Training of the refiner's input statistics and members."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from kv_gesture_ros.datasets.sequences import NO_FRAME, NO_LABEL, TickSequence
from kv_gesture_ros.inference.predictors import StepEmbeddings
from kv_gesture_ros.inference.refinement import CameraFeatures, CameraMonitor
from kv_gesture_ros.models.refiner import Refiner, RefinerMember
from kv_gesture_ros.preprocessing.pose_features import PoseFeatureExtractor, to_rotation_matrices
from kv_gesture_ros.signals.gestures import NONE_ID
from kv_gesture_ros.training.augmentation import augment_sequence, get_copy_count
from kv_gesture_ros.training.config import StreamingRecipe
from kv_gesture_ros.training.engine import StepCallback, run_training_loop
from kv_gesture_ros.training.losses import Discriminator, compute_domain_loss

MIN_FEATURE_SCALE = 0.1  # a wrist that never turns in training must not saturate the network later
MAX_PCA_IMAGE_COUNT = 4000
RIDGE_PENALTY = 0.05  # per step
MIN_EXPLAINED_VARIANCE = 0.2
FEATURE_NOISE_STD, COMPONENT_NOISE_STD = 0.3, 0.5
MODALITY_DROPOUT = 0.2  # of each modality, per window of a camera member
LABEL_SMOOTHING, SMOOTHNESS_WEIGHT, WARM_UP_FRACTION = 0.1, 1.0, 0.05


class _Example(NamedTuple):
    features: Tensor
    ids: Tensor
    source_indices: Tensor  # each step's row in the next two fields, which copies share
    components: Tensor
    image_mask: Tensor


def get_step_embeddings(sequence: TickSequence) -> StepEmbeddings:
    """Return the embedding of each step of `sequence`, or None where it has no image."""
    embeddings = sequence.embeddings.astype(np.float32)
    return [None if row == NO_FRAME else embeddings[row] for row in sequence.frame_rows.tolist()]


def fit_feature_statistics(refiner: Refiner, sequences: list[TickSequence]) -> None:
    """Set the mean and scale with which `refiner` standardizes pose features."""
    std, mean = torch.std_mean(torch.cat(list(map(_compute_features, sequences))), 0, correction=0)
    refiner.feature_mean.copy_(mean)
    refiner.feature_scale.copy_(std.clamp(min=MIN_FEATURE_SCALE))


def fit_input_statistics(refiner: Refiner, sequences: list[TickSequence]) -> None:
    """Set the feature statistics and the embeddings' principal components of `refiner`."""
    fit_feature_statistics(refiner, sequences)
    videos = [sequence.embeddings for sequence in sequences if sequence.has_video]
    if not videos:
        return
    stride = 1 + sum(map(len, videos)) // MAX_PCA_IMAGE_COUNT
    samples = [torch.from_numpy(video[::stride]).float() for video in videos]
    centered = torch.cat([sample - sample.mean(dim=0) for sample in samples])
    scale = centered.std(dim=0, correction=0)
    scale = (scale + scale.mean()).clamp(min=1e-3)
    rank = min(refiner.projection.shape[1], *centered.shape)
    _, singular_values, basis = torch.pca_lowrank(centered / scale, rank, center=False)
    # Partial whitening, which keeps weak components weaker than the training noise.
    singular_values = singular_values.clamp(min=1e-3 * singular_values[0].item() + 1e-6)
    projection = basis / singular_values.sqrt() / scale[:, None]
    leading_components = centered @ projection[:, : (rank + 1) // 2]
    refiner.projection[:, :rank] = projection / leading_components.std(correction=0).clamp(min=1e-3)


def fit_camera_monitor(refiner: Refiner, sequences: list[TickSequence]) -> None:
    """Fit the regression from the images of `sequences` to their tool positions, without labels."""
    cameras = [_process_video(refiner, sequence) for sequence in sequences if sequence.has_video]
    if not cameras:
        return
    inputs = np.concatenate([camera.components for camera in cameras])
    positions = np.concatenate([camera.positions for camera in cameras])
    penalty = RIDGE_PENALTY * len(inputs) * np.eye(inputs.shape[1])
    regression = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ positions)
    error = np.square(inputs @ regression - positions).sum()
    explained_variance = 1 - error / max(np.square(positions).sum(), 1e-12)
    refiner.position_regression.copy_(torch.from_numpy(regression))
    refiner.explained_variance.fill_(max(explained_variance, MIN_EXPLAINED_VARIANCE))


def train_members(
    refiner: Refiner,
    recipe: StreamingRecipe,
    source: list[TickSequence],
    target: list[TickSequence],
    device: torch.device,
    on_step: StepCallback = lambda steps_done, loss: None,
) -> None:
    """Train each member in place, for `recipe.steps` steps on its own augmented copies.

    Args:
        refiner: A refiner with fitted input statistics. It ends frozen and on the CPU.
        recipe: The hyperparameters, with a `refiner` section.
        source: Labeled sequences.
        target: Unlabeled sequences for domain alignment, possibly none.
        device: The training device.
        on_step: Called with the total step count and the loss after each step.
    """
    domains = [[(s, _process_video(refiner, s)) for s in part] for part in (source, target)]
    copy_counts = get_copy_count(source), 1
    for index, member in enumerate(refiner.get_members()):
        rng = np.random.default_rng([recipe.seed, index])
        examples = [
            [
                example
                for sequence, camera in domain
                if sequence.has_video or not member.uses_camera
                for example in _create_examples(refiner, sequence, camera, copy_count, rng)
            ]
            for domain, copy_count in zip(domains, copy_counts, strict=True)
        ]
        if examples[0]:
            trainer = _MemberTrainer(member, recipe, examples, device, int(rng.integers(2**31)))
            trainer.run_steps(on_step, index * recipe.steps)
    refiner.cpu().eval().requires_grad_(False)


class _MemberTrainer:
    def __init__(
        self,
        member: RefinerMember,
        recipe: StreamingRecipe,
        domains: list[list[_Example]],
        device: torch.device,
        seed: int,
    ) -> None:
        assert recipe.refiner
        torch.manual_seed(seed)
        self._member, self._domains, self._device, self._seed = member, domains, device, seed
        self._recipe, self._options = recipe, recipe.refiner
        self._discriminator = Discriminator(member.recurrent.hidden_size, recipe.reversal)
        self._class_weights = torch.ones(member.causal_head.out_features, device=device)
        self._class_weights[NONE_ID] = recipe.idle_weight

    def run_steps(self, on_step: StepCallback, step_offset: int) -> None:
        modules = nn.ModuleList([self._member, self._discriminator])
        modules.to(self._device).train().requires_grad_(True)
        optimizer = torch.optim.AdamW(
            modules.parameters(), weight_decay=self._options.weight_decay, fused=True
        )
        for steps_done, loss in run_training_loop(
            optimizer,
            self._compute_loss,
            self._compute_learning_rate,
            self._recipe.steps,
            self._seed,
            max_grad_norm=1,
        ):
            on_step(step_offset + steps_done, loss)

    def _compute_learning_rate(self, step: int) -> float:
        progress = (step + 0.5) / self._recipe.steps
        decay = (1 + math.cos(math.pi * progress)) / 2
        return self._options.learning_rate * min(progress / WARM_UP_FRACTION, 1.0) * decay

    def _compute_loss(self, rng: np.random.Generator) -> Tensor:
        source, target = self._domains
        source_count = self._options.batch
        windows = self._sample_windows(source, source_count, rng)
        windows += self._sample_windows(target, self._recipe.target_batch, rng) if target else []
        features, ids, components, image_mask, valid_mask = (
            pad_sequence(list(column), batch_first=True).to(self._device)
            for column in zip(*windows, strict=True)
        )
        features = features + FEATURE_NOISE_STD * torch.randn_like(features)
        if self._member.uses_camera:
            components = components + COMPONENT_NOISE_STD * torch.randn_like(components)
            draws = torch.rand(len(windows), 1, device=self._device)
            features = features * (draws > MODALITY_DROPOUT)[..., None]
            image_mask = image_mask & (draws < 1 - MODALITY_DROPOUT)
        output = self._member.forward(features, components, image_mask)
        non_causal_scores = self._member.classify_non_causally(output, valid_mask)
        labels = ids.masked_fill(~valid_mask, NO_LABEL)[:source_count].flatten()
        changes: Tensor = output.log_probabilities.exp().diff(dim=1)
        loss = SMOOTHNESS_WEIGHT * changes.square().sum() / valid_mask.numel()
        for scores in (output.log_probabilities, non_causal_scores):
            loss = loss + functional.cross_entropy(
                scores[:source_count].flatten(0, 1),
                labels,
                self._class_weights,
                ignore_index=NO_LABEL,
                label_smoothing=LABEL_SMOOTHING,
            )
        if not target:
            return loss
        from_target = torch.arange(len(windows), device=self._device) >= source_count
        logits = self._discriminator(output.hidden_states)
        alignment = compute_domain_loss(logits, from_target, valid_mask)
        return loss + self._recipe.adversarial_weight * alignment

    def _sample_windows(
        self, examples: list[_Example], count: int, rng: np.random.Generator
    ) -> list[tuple[Tensor, ...]]:
        crop, lengths = self._options.crop, np.array([len(example.ids) for example in examples])
        # The square root keeps one long recording from dominating a small set.
        indices = rng.choice(len(examples), count, p=lengths**0.5 / (lengths**0.5).sum())
        slack, margin = np.maximum(lengths[indices] - crop, 0), crop // 3
        starts = rng.integers(-margin, slack + margin, endpoint=True).clip(0, slack)
        windows = list[tuple[Tensor, ...]]()
        for index, start in zip(indices.tolist(), starts.tolist(), strict=True):
            example, span = examples[index], slice(start, start + crop)
            rows = example.source_indices[span]
            camera = example.components[rows], example.image_mask[rows]
            valid_mask = torch.ones(len(rows), dtype=torch.bool)
            windows.append((example.features[span], example.ids[span], *camera, valid_mask))
        return windows


def _create_examples(
    refiner: Refiner,
    sequence: TickSequence,
    camera: CameraFeatures,
    copy_count: int,
    rng: np.random.Generator,
) -> list[_Example]:
    images = torch.from_numpy(camera.components).float(), torch.from_numpy(camera.image_mask)
    return [
        _Example(
            refiner.standardize_features(_compute_features(copy)),
            torch.from_numpy(copy.ids),
            torch.from_numpy(indices),
            *images,
        )
        for copy, indices in (augment_sequence(sequence, rng) for _ in range(copy_count))
    ]


def _compute_features(sequence: TickSequence) -> Tensor:
    assert sequence.orientations is not None
    rotations = to_rotation_matrices(sequence.orientations)
    features = PoseFeatureExtractor().extract_features(sequence.states, rotations)
    return torch.from_numpy(features).float()


def _process_video(refiner: Refiner, sequence: TickSequence) -> CameraFeatures:
    monitor = CameraMonitor(refiner.create_numpy_backend())
    return monitor.process_images(sequence.states, get_step_embeddings(sequence))
