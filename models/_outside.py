"""Getters for the models that have no file of their own."""

from __future__ import annotations

import pickle
import sys
from typing import Any

import torch

from autograd_bench.errors import InputError, suggestion

from ._parts import Classification


def torchvision_classifier(
    device: torch.device, name: str, batch: int = 2, side: int = 224
) -> tuple[Classification, tuple[torch.Tensor, ...]]:
    """Build a torchvision model in eval mode, with random weights so that nothing is downloaded."""
    try:
        import torchvision
    except ModuleNotFoundError:
        raise InputError(
            f"{sys.executable} has no torchvision; install the release that goes with torch "
            f"{torch.__version__}"
        ) from None
    names = torchvision.models.list_models(torchvision.models)
    if name not in names:
        raise InputError(f"torchvision has no classifier {name!r}; {suggestion(name, names)}")
    network = torchvision.models.get_model(name, weights=None)
    images, labels = torch.rand(batch, 3, side, side), torch.randint(1000, (batch,))
    return Classification(network).eval().to(device), (images.to(device), labels.to(device))


def pickled(device: torch.device, file: str) -> Any:
    """Load the function that the Python API has just pickled into a private folder."""
    with open(file, "rb") as stream:
        sys.path += [entry for entry in pickle.load(stream) if entry not in sys.path]
        return pickle.load(stream)
