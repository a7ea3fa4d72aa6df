"""What researchers compute: getters for `rank`, each with the code that an expert would write."""

from itertools import pairwise

import torch
from torch import nn
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap


def _mlp(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def pinn(device, points=1024):
    return _mlp(3, 64, 64, 64, 1).to(device), torch.rand(points, 3, device=device)


def mlp(device):
    return _mlp(16, 64, 64, 4).to(device), torch.randn(24, 16, device=device)


def flow(device):
    return _mlp(8, 64, 64, 8).to(device), torch.randn(256, 8, device=device)


def _laplacians(trains):
    def by_backward(net, x):
        x = x.detach().requires_grad_()
        (slopes,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
        options = {"retain_graph": True, "create_graph": trains}
        seconds = (torch.autograd.grad(slopes[:, i].sum(), x, **options)[0][:, i] for i in range(3))
        return sum(seconds)[:, None]

    def by_hessians(net, x):
        return vmap(hessian(net))(x).diagonal(dim1=-2, dim2=-1).sum(-1)

    def forward_over_reverse(net, x):
        slopes = grad(lambda x: net(x).sum())
        along = lambda v: jvp(slopes, (x,), (v.expand_as(x),))[1] @ v  # noqa: E731
        return vmap(along)(torch.eye(3)).sum(0)[:, None]

    def forward_twice(net, x):
        def along(v):
            v = v.expand_as(x)
            return jvp(lambda x: jvp(net, (x,), (v,))[1], (x,), (v,))[1]

        return vmap(along)(torch.eye(3)).sum(0)

    by_func = (by_hessians, forward_over_reverse, forward_twice)
    return {"by_backward": by_backward} | {
        way.__name__: way if trains else torch.no_grad()(way) for way in by_func
    }


def _with_a_step(way):
    def step(net, x):
        net.zero_grad()
        (result := way(net, x)).square().mean().backward()
        return result

    return step


def _weights(net):
    return {name: tensor.detach() for name, tensor in net.named_parameters()}


def _by_contraction(net, x):
    of_one = jacrev(lambda weights, point: functional_call(net, weights, (point,)))
    blocks = vmap(of_one, (None, 0))(_weights(net), x).values()
    return sum(torch.einsum("naf,mbf->namb", b.flatten(2), b.flatten(2)) for b in blocks)


def _by_products(net, x):
    def outputs(weights):
        return functional_call(net, weights, (x,))

    y, pullback = vjp(outputs, weights := _weights(net))
    basis = torch.eye(y.numel()).view(-1, *y.shape)
    return vmap(lambda u: jvp(outputs, (weights,), pullback(u))[1])(basis).view(y.shape + y.shape)


def _by_columns(net, x):
    y = net(x := x.detach().requires_grad_())
    rows = [torch.autograd.grad(c.sum(), x, retain_graph=True)[0] for c in y.unbind(1)]
    return torch.stack(rows, 1)


# Each is a getter, the flags of `rank`, and the ways by hand.
TRIALS = {
    "laplacian": (pinn, ["--want", "laplacian"], _laplacians(trains=False)),
    "laplacian-then-backward": (
        pinn,
        ["--want", "laplacian", "--then-backward"],
        {name: _with_a_step(way) for name, way in _laplacians(trains=True).items()},
    ),
    "ntk": (
        mlp,
        ["--want", "ntk"],
        {"by_contraction": _by_contraction, "by_products": _by_products},
    ),
    "batched-jacobian": (
        flow,
        ["--want", "batched-jacobian"],
        {
            "vmap(jacrev)": torch.no_grad()(lambda net, x: vmap(jacrev(net))(x)),
            "vmap(jacfwd)": torch.no_grad()(lambda net, x: vmap(jacfwd(net))(x)),
            "by_columns": _by_columns,
        },
    ),
}


class _Embedding(nn.Module):
    """The squared distance of each sentence's mean embedding from a target."""

    def __init__(self, **options):
        from transformers import AutoModel

        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.encoder = AutoModel.from_pretrained(name, **options)

    def forward(self, tokens, mask, targets):
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return (states.mean(1) - targets).square().mean()


def minilm(device, ready_mask=False):
    """As it is loaded by default. It needs the package transformers."""
    tokens, mask = torch.randint(1000, 30000, (4, 12)), torch.ones(4, 12, dtype=torch.long)
    mask[0, 9:] = 0
    inputs = tokens, mask[:, None, None, :].bool() if ready_mask else mask, torch.randn(4, 384)
    return _Embedding().to(device), tuple(tensor.to(device) for tensor in inputs)
