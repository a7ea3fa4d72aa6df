"""Object detection with a ResNet-50 and an encoder-decoder transformer."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from . import _resnet
from ._parts import Problem, attention_backend, is_fused, over_parameters

WORKLOAD = {
    "position": 3,
    "domain": "vision",
    "version": 1,
    "seconds": {"small": 0.3, "classic": 15},
    "tasks": "vjp vhp jvp",
    "packages": ["scipy"],
    "sizes": {
        "tiny": {
            "rows": 32,
            "columns": 48,
            "width": 4,
            "depths": (1, 1),
            "features": 16,
            "layers": 1,
            "queries": 10,
        },
        "small": {"batch": 1, "rows": 64, "columns": 96},
        "classic": {"rows": 800, "columns": 1200},
    },
}

NO_OBJECT = 91
NO_OBJECT_WEIGHT = 0.1
L1_WEIGHT = 5
GIOU_WEIGHT = 2
MOST_CELLS_A_SIDE = 50


class Prediction(NamedTuple):
    scores: Tensor  # image, query, class
    boxes: Tensor  # image, query, (centre x, centre y, width, height)


class Objects(NamedTuple):
    labels: Tensor
    boxes: Tensor


class Detector(nn.Module):
    def __init__(
        self,
        width: int = 64,
        depths: Sequence[int] = (3, 4, 6, 3),
        features: int = 256,
        layers: int = 6,
        queries: int = 100,
        fused: bool = False,
    ) -> None:
        super().__init__()
        self.fused = fused
        body, channels = _resnet.body(_resnet.bottleneck, width, depths)
        self.body = nn.Sequential(body, nn.Conv2d(channels, features, 1))
        self.queries = nn.Parameter(torch.rand(queries, features))
        self.rows = nn.Parameter(torch.rand(MOST_CELLS_A_SIDE, features // 2))
        self.columns = nn.Parameter(torch.rand(MOST_CELLS_A_SIDE, features // 2))
        self.transformer = nn.Transformer(features, 8, layers, layers, 8 * features, dropout=0.0)
        self.classify = nn.Linear(features, NO_OBJECT + 1)
        self.locate = nn.Linear(features, 4)

    def forward(self, images: Tensor) -> Prediction:
        cells = self.body(images)
        batch, _, rows, columns = cells.shape
        by_column = self.columns[None, :columns].expand(rows, -1, -1)
        by_row = self.rows[:rows, None].expand(-1, columns, -1)
        positions = torch.cat([by_column, by_row], dim=-1).flatten(0, 1)
        source = positions[:, None] + 0.1 * cells.flatten(2).permute(2, 0, 1)
        with attention_backend(self.fused):
            decoded = self.transformer(source, self.queries[:, None].repeat(1, batch, 1))
        decoded = decoded.transpose(0, 1)
        return Prediction(self.classify(decoded), self.locate(decoded).sigmoid())


def generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    """Compute the GIoU of boxes given as centre and size, broadcasting the leading dimensions."""
    first_low, first_high = _corners(first)
    second_low, second_high = _corners(second)
    shared = torch.minimum(first_high, second_high) - torch.maximum(first_low, second_low)
    intersection = _area(shared.clamp(min=0))
    union = _area(first[..., 2:]) + _area(second[..., 2:]) - intersection
    hull = _area(torch.maximum(first_high, second_high) - torch.minimum(first_low, second_low))
    return intersection / union - (hull - union) / hull


def _corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return centre - half, centre + half


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _box_cost(predicted: Tensor, target: Tensor) -> Tensor:
    distance = (predicted - target).abs().sum(-1)
    return L1_WEIGHT * distance + GIOU_WEIGHT * (1 - generalized_iou(predicted, target))


def _draw_objects() -> Objects:
    count = int(torch.randint(5, 10, ()))
    centres, sizes = 0.25 + 0.5 * torch.rand(count, 2), 0.1 + 0.4 * torch.rand(count, 2)
    return Objects(torch.randint(5, 10, (count,)), torch.cat([centres, sizes], dim=1))


def match(scores: Tensor, boxes: Tensor, objects: Objects) -> Tensor:
    """Return the query of each object of one image, in the cheapest one-to-one assignment."""
    cost = _box_cost(boxes[:, None], objects.boxes) - scores.softmax(-1)[:, objects.labels]
    # As lists, since a torch built without NumPy, or for another one, cannot hand over arrays.
    _, queries = linear_sum_assignment(cost.T.tolist())
    return torch.tensor(queries.tolist())


def detr(
    device: torch.device,
    batch: int = 2,
    rows: int = 800,
    columns: int = 1200,
    width: int = 64,
    depths: Sequence[int] = (3, 4, 6, 3),
    features: int = 256,
    layers: int = 6,
    queries: int = 100,
    attention: str = "math",
) -> Problem:
    detector = Detector(width, depths, features, layers, queries, is_fused("attention", attention))
    images = torch.rand(batch, 3, rows, columns)
    objects = [_draw_objects() for _ in range(batch)]

    with torch.no_grad():
        scores, boxes = detector(images)
    matched = torch.cat(
        [
            image * queries + match(scores[image], boxes[image], objects[image])
            for image in range(batch)
        ]
    )
    labels = torch.full((batch * queries,), NO_OBJECT)
    labels[matched] = torch.cat([image_objects.labels for image_objects in objects])
    targets = torch.cat([image_objects.boxes for image_objects in objects])
    weights = torch.ones(NO_OBJECT + 1)
    weights[NO_OBJECT] = NO_OBJECT_WEIGHT
    matched, labels, targets, weights = (t.to(device) for t in (matched, labels, targets, weights))

    def loss(prediction: Prediction) -> Tensor:
        classification = cross_entropy(prediction.scores.flatten(0, 1), labels, weights)
        return classification + _box_cost(prediction.boxes.flatten(0, 1)[matched], targets).mean()

    return over_parameters(detector, images, loss, device)
