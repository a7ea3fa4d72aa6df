"""An LSTM and a CTC loss in plain operators, which have every derivative that torch's own lack."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

BLANK = 0
# Stands for log 0. A true -inf would turn derivatives into NaN.
_IMPOSSIBLE = -1e9


def unrolled_lstm(frames: Tensor, weights: Sequence[Tensor]) -> Tensor:
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    hidden = cell = frames.new_zeros(frames.shape[1], hidden_weight.shape[1])
    outputs = []
    for from_input in linear(frames, input_weight, input_bias + hidden_bias).unbind():
        gates = from_input + linear(hidden, hidden_weight)
        admit, keep, candidate, emit = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs)


def _fused_lstm(frames: Tensor, weights: Sequence[Tensor]) -> Tensor:
    state = frames.new_zeros(1, frames.shape[1], weights[1].shape[1])
    return torch.lstm(
        frames,
        (state, state),
        list(weights),
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=True,
        bidirectional=False,
        batch_first=False,
    )[0]


class TwoWayLSTM(nn.Module):
    """The sum of both directions of an LSTM over padded sequences, time first.

    It equals a packed `nn.LSTM`. Packing has no forward mode, so each sequence is reversed within
    its own length instead, which keeps the padding behind the frames in both directions.
    """

    valid: Tensor
    reversal: Tensor

    def __init__(self, features: int, hidden: int, lengths: Tensor, fused: bool) -> None:
        super().__init__()
        self.onward = nn.LSTMCell(features, hidden)
        self.reverse = nn.LSTMCell(features, hidden)
        self.run = _fused_lstm if fused else unrolled_lstm
        steps = torch.arange(int(lengths.max()))[:, None]
        valid = steps < lengths
        self.register_buffer("valid", valid[..., None])
        self.register_buffer("reversal", torch.where(valid, lengths - 1 - steps, steps)[..., None])

    def forward(self, frames: Tensor) -> Tensor:
        frames = frames[: len(self.valid)]
        onward = self._direction(self.onward, frames)
        reverse = self._reversed(self._direction(self.reverse, self._reversed(frames)))
        return (onward + reverse) * self.valid

    def _direction(self, cell: nn.LSTMCell, frames: Tensor) -> Tensor:
        return self.run(frames, (cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh))

    def _reversed(self, frames: Tensor) -> Tensor:
        return frames.gather(0, self.reversal.expand_as(frames))


def ctc_loss(log_probabilities: Tensor, labels: Tensor, lengths: Tensor) -> Tensor:
    """Compute the mean CTC loss by its forward recursion, for labels of one length."""
    steps, batch, _ = log_probabilities.shape
    # A path walks through the labels, with a blank state before, between and after them.
    states = pad(torch.stack([torch.full_like(labels, BLANK), labels], dim=2).flatten(1), (0, 1))
    cannot_skip = (states == BLANK) | (states == pad(states, (2, 0))[:, :-2])
    emissions = log_probabilities.gather(2, states.expand(steps, -1, -1)).unbind()

    paths = pad(emissions[0][:, :2], (0, states.shape[1] - 2), value=_IMPOSSIBLE)
    history = [paths]
    for emission in emissions[1:]:
        shifted = pad(paths, (2, 0), value=_IMPOSSIBLE)
        skipped = shifted[:, :-2].masked_fill(cannot_skip, _IMPOSSIBLE)
        paths = torch.stack([paths, shifted[:, 1:-1], skipped]).logsumexp(0) + emission
        history.append(paths)

    final = torch.stack(history)[lengths - 1, torch.arange(batch, device=labels.device)]
    return -final[:, -2:].logsumexp(1).mean() / labels.shape[1]
