"""Small models of the kinds that need a remedy, or a derivative at each point."""

import torch
from torch import nn


class _Attention(nn.Module):
    def __init__(self, reads_its_mask):
        super().__init__()
        self.embedding, self.projection = nn.Embedding(9, 8), nn.Linear(8, 24)
        self.reads_its_mask = reads_its_mask

    def forward(self, tokens, mask):
        projected = self.projection(self.embedding(tokens))
        heads = projected.unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        is_needless = self.reads_its_mask and mask.all()
        options = {"attn_mask": None if is_needless else mask[:, None, None]}
        return nn.functional.scaled_dot_product_attention(*heads, **options).sin().mean()


def attention(device, reads_its_mask=False):
    tokens = torch.randint(9, (3, 5), device=device)
    return _Attention(reads_its_mask).to(device), (
        tokens,
        torch.ones_like(tokens, dtype=torch.bool),
    )


def recurrent(device):
    layer = nn.LSTM(3, 4).to(device)
    return lambda x: layer(x)[0].sum(0), torch.rand(5, 2, 3, device=device)


def last_state(device):
    layer = nn.LSTM(2, 4, batch_first=True).to(device)
    return lambda x: layer(x)[0][:, -1], torch.rand(3, 4, 2, device=device)


def field(device):
    layers = nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 2)
    return nn.Sequential(*layers).to(device), torch.rand(4, 2, device=device)


def hungry(device):
    """Each row of its Jacobian takes 8 MiB on the way."""
    weights = torch.rand(2**21, device=device)
    return lambda x: (x.sum() * weights).sin().mean() * x, torch.rand(40, device=device)
