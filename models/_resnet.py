"""The ResNet bodies of resnet18, fcn_resnet and detr."""

from __future__ import annotations

from typing import Callable, Sequence

from torch import Tensor, nn


def batch_norm(channels: int) -> nn.Module:
    # Running statistics would be state, and a workload is a pure function.
    return nn.BatchNorm2d(channels, track_running_stats=False)


def _normed_conv(
    before: int, after: int, kernel: int, stride: int = 1, dilation: int = 1
) -> list[nn.Module]:
    conv = nn.Conv2d(before, after, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return [conv, batch_norm(after)]


class Residual(nn.Module):
    def __init__(self, layers: list[nn.Module], before: int, after: int, stride: int) -> None:
        super().__init__()
        self.channels = after
        self.branch = nn.Sequential(*layers)
        reshapes = stride != 1 or before != after
        self.shortcut = nn.Sequential(*(_normed_conv(before, after, 1, stride) if reshapes else []))

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.branch(features)
        total += self.shortcut(features)
        return total.relu_()


def basic_block(before: int, width: int, stride: int, dilation: int) -> Residual:
    layers = [
        *_normed_conv(before, width, 3, stride, dilation),
        nn.ReLU(inplace=True),
        *_normed_conv(width, width, 3, 1, dilation),
    ]
    return Residual(layers, before, width, stride)


def bottleneck(before: int, width: int, stride: int, dilation: int) -> Residual:
    layers = [
        *_normed_conv(before, width, 1),
        nn.ReLU(inplace=True),
        *_normed_conv(width, width, 3, stride, dilation),
        nn.ReLU(inplace=True),
        *_normed_conv(width, 4 * width, 1),
    ]
    return Residual(layers, before, 4 * width, stride)


def body(
    block: Callable[[int, int, int, int], Residual],
    width: int,
    depths: Sequence[int],
    dilate_last: int = 0,
) -> tuple[nn.Module, int]:
    """Build the stem and the stages, and return them with their output channels.

    The last `dilate_last` stages keep their resolution, and double the dilation instead.
    """
    layers = [*_normed_conv(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels, dilation = width, 1
    for stage, depth in enumerate(depths):
        dilates = stage >= len(depths) - dilate_last
        for position in range(depth):
            opens_stage = position == 0
            stride = 2 if opens_stage and stage > 0 and not dilates else 1
            residual = block(channels, width * 2**stage, stride, dilation)
            layers.append(residual)
            channels = residual.channels
            if opens_stage and dilates:
                dilation *= 2
    return nn.Sequential(*layers), channels
