"""Makes an operator's tiny sample large enough for its kernels to show.

Repeating all of a sample's axes alike keeps most shapes consistent. Where it does not, the first
axis alone may be a batch. Whatever the operator accepts is taken, so a new one needs no entry here.
"""

from __future__ import annotations

import math
import re
from typing import Any, Callable, Dict, Iterator, Sequence, Tuple

import torch
from torch import Tensor

from autograd_bench.worker.model import values
from autograd_bench.worker.model.noise import uniform_like

Sample = Tuple[Any, Sequence[Any], Dict[str, Any]]
"""An operator's first argument, its other positional ones, and its keywords."""
Resizing = Callable[[Sample, int], Sample]
"""A function that makes a sample larger by a factor."""

# A decomposition's work grows faster than its size, so its matrices have a share of the elements.
_DECOMPOSITIONS = re.compile(
    r"cholesky|lu($|_)|qr|svd|eig|inv|det|solve|lstsq|matrix_(exp|power)|cond|householder|pca"
)
_SHARE_FOR_A_DECOMPOSITION, _LEAST_SHARE = 1 / 16, 1 / 8
_BLUR = 0.25


def varied_elements(sample: Sample) -> int:
    return sum(tensor.numel() for tensor in values.tensors(sample) if tensor.requires_grad)


def builder(value: Any, varied: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], Any]:
    """Return a quick function that rebuilds a nested value with other tensors for the varied."""
    places = [place for place, tensor in enumerate(varied) if tensor is value]
    if places:
        return lambda inputs: inputs[places[0]]
    if not any(tensor.requires_grad for tensor in values.tensors(value)):
        return lambda _inputs: value
    if isinstance(value, dict):
        entries = {key: builder(part, varied) for key, part in value.items()}
        return lambda inputs: {key: build(inputs) for key, build in entries.items()}
    parts, kind = [builder(part, varied) for part in value], list if type(value) is list else tuple
    return lambda inputs: kind([build(inputs) for build in parts])


def enlarged(
    name: str, sample: Sample, elements: int, outputs_of: Callable[[Sample], int]
) -> Sample | None:
    """Return the sample with about so many elements in or out, or None if no way of that works.

    `outputs_of` gives the size of the operator's outputs for a sample, or 0 if it fails on that.
    """
    if any(tensor.layout != torch.strided for tensor in values.tensors(sample)):
        return None
    if _DECOMPOSITIONS.search(name) and "erf" not in name:
        elements = int(elements * _SHARE_FOR_A_DECOMPOSITION)

    def size(candidate: Sample) -> int:
        outputs = outputs_of(candidate)
        return outputs and max(outputs, *map(torch.numel, values.tensors(candidate)))

    for resize in _resizings(name):
        small, double = size(sample), size(resize(sample, 2))
        if double > small > 0:
            factor = max(1, round((elements / small) ** (1 / max(1, math.log2(double / small)))))
            if size(larger := resize(sample, factor)) >= _LEAST_SHARE * elements:
                return larger
    return None


def _resizings(name: str) -> Iterator[Resizing]:
    """Yield the ways to enlarge an operator's sample, in the order in which to try them."""
    if ".conv" in name:
        yield _with_larger_images
    if _DECOMPOSITIONS.search(name):
        yield _with_larger_matrices
    yield _with_every_axis_repeated
    yield _with_a_larger_batch
    yield _with_a_larger_first_input


def _repeated(tensor: Tensor, factors: Sequence[int]) -> Tensor:
    """Repeat a tensor. Its values move towards their mean, which breaks ties within any domain."""
    if all(factor == 1 for factor in factors):
        return tensor
    repeated = tensor.detach().repeat(*factors)
    if not tensor.requires_grad:
        return repeated
    mean = tensor.detach().flatten().mean()
    (noise,) = uniform_like([repeated], seed=repeated.numel())
    return (repeated + _BLUR * noise * (mean - repeated)).requires_grad_()


def _with_each_tensor_repeated(
    sample: Sample, factors_of: Callable[[Tensor], Sequence[int]]
) -> Sample:
    resized: Sample = values.with_tensors(sample, lambda t: _repeated(t, factors_of(t)))
    return resized


def _with_every_axis_repeated(sample: Sample, factor: int) -> Sample:
    """Leave out only the axes of length 1, which may be there for broadcasting."""
    return _with_each_tensor_repeated(
        sample, lambda tensor: [factor if n > 1 else 1 for n in tensor.shape]
    )


def _with_a_larger_batch(sample: Sample, factor: int) -> Sample:
    batch = values.tensors(sample)[0].shape[:1]

    def factors_of(tensor: Tensor) -> list[int]:
        is_batched = tensor.dim() and tensor.shape[:1] == batch
        return [factor, *[1] * (tensor.dim() - 1)] if is_batched else []

    return _with_each_tensor_repeated(sample, factors_of)


def _with_a_larger_first_input(sample: Sample, factor: int) -> Sample:
    first = _with_a_larger_batch((sample[0], (), {}), factor)[0] if values.tensors(sample[0]) else 0
    return first, sample[1], sample[2]


def _with_larger_images(sample: Sample, factor: int) -> Sample:
    """Give a convolution more channels and larger images, and leave its kernel's size alone."""
    images, (weight, *others), keywords = sample
    axes = weight.dim() - 2
    images = _repeated(images, [*[1] * (images.dim() - axes - 1), *[factor] * (axes + 1)])
    others = values.with_tensors(others, lambda bias: _repeated(bias, [factor]))
    return images, (_repeated(weight, [factor, factor, *[1] * axes]), *others), keywords


def _with_larger_matrices(sample: Sample, factor: int) -> Sample:
    """Put scaled copies of each matrix along a diagonal, which keeps its rank and its symmetry."""

    def resize(tensor: Tensor) -> Tensor:
        if tensor.dim() < 2 or not values.is_differentiable(tensor):
            return tensor
        scales = torch.linspace(1, 2, factor, device=tensor.device).diag().to(tensor.dtype)
        larger = torch.kron(scales, tensor.detach().contiguous())
        return larger.requires_grad_(tensor.requires_grad)

    resized: Sample = values.with_tensors(sample, resize)
    return resized
