"""Fake-quantized convolutions, which OpenVINO compiles to int8 kernels."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_INPUT, MAX_WEIGHT = 255, 127
HESSIAN_DAMPING = 1e-4  # relative to the mean of its diagonal
MIN_RANGE_FRACTION = 1e-3  # of the largest channel's range, for channels that stay inactive


class QuantizedConvolution(nn.Module):
    """A convolution of uint8 inputs with int8 weights.

    Args:
        conv: The fp32 convolution, with a bias.
        inputs: Its calibration inputs, as images x channels x height x width.
        scales: The size of one quantization step of the input: one value, or one per channel.
        offsets: For each channel, the quantized value of a zero input. The default is 0.
        compensate_errors: Whether to round the weights with `_round_with_compensation`, which
            needs many more input patches than a filter has weights.

    Attributes:
        integer_weights: The weights, in steps of `weight_scales`.
    """

    def __init__(
        self,
        conv: nn.Conv2d,
        inputs: Tensor,
        scales: Tensor,
        offsets: Tensor | None = None,
        compensate_errors: bool = False,
    ) -> None:
        super().__init__()
        assert conv.bias is not None
        self._conv_options = conv.stride, conv.padding, conv.dilation
        self._gains, self._offsets = 1 / scales.view(-1, 1, 1), offsets
        weights = conv.weight / self._gains
        self.weight_scales = _compute_weight_scales(weights)
        steps = weights / self.weight_scales.view(-1, 1, 1, 1)
        inputs = inputs * self._gains
        self.integer_weights = (
            _round_with_compensation(steps, _compute_patch_covariance(conv, inputs))
            if compensate_errors
            else steps.round()
        )
        self._weights = self.integer_weights * self.weight_scales.view(-1, 1, 1, 1)
        # Bias correction: subtract the expected error of the quantized weights.
        errors = (self._weights - weights).sum(dim=(2, 3))
        self._bias = conv.bias - errors @ inputs.mean(dim=(0, 2, 3))
        if offsets is not None:
            self._bias -= self._weights.sum(dim=(2, 3)) @ offsets
        self._zero_points = torch.zeros(conv.out_channels, dtype=torch.int32)

    @classmethod
    def from_channel_ranges(cls, conv: nn.Conv2d, inputs: Tensor) -> Self:
        """Quantize each channel of the non-negative `inputs` over its own range."""
        ranges = inputs.amax(dim=(0, 2, 3))
        ranges = ranges.clamp(min=max(MIN_RANGE_FRACTION * ranges.max().item(), 1e-6))
        return cls(conv, inputs, ranges / MAX_INPUT, compensate_errors=True)

    def forward(self, image: Tensor) -> Tensor:
        stride, padding, dilation = self._conv_options
        if self._offsets is None:
            image = image * self._gains
        else:  # the kernel would pad with a quantized 0
            rows, columns = map(int, padding)
            image, padding = functional.pad(image, (columns, columns, rows, rows)), (0, 0)
            image = image * self._gains + self._offsets.view(-1, 1, 1)
        image = torch.fake_quantize_per_tensor_affine(image, 1.0, 0, 0, MAX_INPUT)
        weights = torch.fake_quantize_per_channel_affine(
            self._weights, self.weight_scales, self._zero_points, 0, -MAX_WEIGHT, MAX_WEIGHT
        )
        return torch.conv2d(image, weights, self._bias, stride, padding, dilation)


def _compute_weight_scales(weights: Tensor) -> Tensor:
    """Without VNNI, two adjacent channels' products are summed in 16 bits, and must fit."""
    padded = functional.pad(weights, (0, 0, 0, 0, 0, weights.shape[1] % 2))
    pairs = torch.unflatten(padded, 1, (-1, 2))
    max_magnitudes = torch.maximum(pairs.sum(dim=2).abs(), pairs.abs().amax(dim=2))
    return (max_magnitudes.amax(dim=(1, 2, 3)) / MAX_WEIGHT).clamp(min=1e-12)


def _compute_patch_covariance(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    patches = functional.unfold(inputs, conv.kernel_size, conv.dilation, 0, conv.stride)
    return torch.cov(patches.transpose(0, 1).flatten(1)).double()


def _round_with_compensation(weights: Tensor, covariance: Tensor) -> Tensor:
    """Round one tap at a time, and offset its error in the correlated taps that remain.

    This is GPTQ (Frantar et al., arXiv:2210.17323), with the bound on adjacent channels.
    """
    damping = HESSIAN_DAMPING * covariance.diag().mean().clamp(min=1e-12)
    hessian = covariance + damping * torch.eye(len(covariance))
    factor = torch.linalg.cholesky(torch.linalg.inv(hessian), upper=True)
    taps, kernel_area = weights.flatten(1).T.double().contiguous(), weights[0, 0].numel()
    for index in range(len(taps)):
        rounded = taps[index].round().clamp(-MAX_WEIGHT, MAX_WEIGHT)
        if index // kernel_area % 2:
            partner = taps[index - kernel_area]
            rounded = (rounded + partner).clamp(-MAX_WEIGHT, MAX_WEIGHT) - partner
        error = (taps[index] - rounded) / factor[index, index]
        taps[index + 1 :] -= factor[index, index + 1 :, None] * error
        taps[index] = rounded
    return taps.T.float().reshape(weights.shape)
