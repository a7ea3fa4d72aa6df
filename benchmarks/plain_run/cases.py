"""The cases that the tool's authors chose."""

from benchmarks.plain_run.case import Case

_GPT = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel

def model(device):
    config = GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=256, n_positions=32)
    ids = torch.randint(256, (4, 32), device=device)
    return GPT2LMHeadModel(config).to(device), {"input_ids": ids, "labels": ids}
"""
_GPT_FILE = "models/gpt2/modeling_gpt2.py"
_GPT_WRONG = "GPT2MLP.forward = lambda *a, right=GPT2MLP.forward: 1.1 * right(*a)"
_GPT_SLOWER = "GPT2LMHeadModel.forward = _slowed(GPT2LMHeadModel.forward, {})"
_ADJOINT = """
import torch
from torchdiffeq import odeint_adjoint

class Field(torch.nn.Linear):
    def forward(self, t, y):
        return super().forward(y).tanh()

def model(device):
    field, times = Field(8, 8).to(device), torch.tensor([0.0, 1.0], device=device)
    solve = lambda y: odeint_adjoint(field, y, times, rtol=1e-4, atol=1e-5)[-1].square().mean()
    return solve, torch.randn(16, 8, device=device)
"""
_ENTMAX = """
import entmax, torch

def model(device):
    layers = [torch.nn.Linear(32, 32), entmax.Entmax15(dim=-1)]
    return torch.nn.Sequential(*layers, *layers).to(device), torch.randn(16, 32, device=device)
"""
_MIXER = """
import torch
from einops.layers.torch import EinMix

def model(device):
    mix = EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=256, d=256)
    net = torch.nn.Sequential(mix, torch.nn.GELU()).to(device)
    return torch.compile(net), torch.randn(8, 64, 256, device=device)
"""
_LAYERS = """
net = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
net(torch.randn(4, 64)).square().mean().backward()
"""
_TENSORDICT = "tensordict==0.16.2", "tensordict", "__init__.py"

CASES = {
    "pyro": Case(
        "pyro-ppl==1.9.1",
        "pyro",
        "infer/mcmc/api.py",
        "MCMC.run = _slowed(MCMC.run, 0.3)",
        "MCMC.get_samples = lambda self, right=MCMC.get_samples: "
        "{name: 1.1 * value for name, value in right(self).items()}",
        suite=("pyro-suite", "tests/perf"),
        edited_tests="HMC",
    ),
    "tensordict": Case(
        *_TENSORDICT,
        "TensorDict.clone = _slowed(TensorDict.clone, 0.3)",
        "TensorDict.unbind = lambda self, dim, right=TensorDict.unbind: right(self * 2, dim)",
        suite=("pytest-suite", "benchmarks/common/common_ops_test.py"),
        edited_tests="test_clone or test_unbind_speed",
    ),
    "tensordict-compiled": Case(
        *_TENSORDICT,
        "TensorDict.add = _slowed(TensorDict.add, 0.3)",
        "TensorDict.add = lambda self, x, right=TensorDict.add: right(right(self, x), x)",
        suite=("pytest-suite", "benchmarks/compile"),
        edited_tests="test_compile_add_one_nested and tensordict",
    ),
    "transformers-step": Case(
        "transformers==5.27.1", "transformers", _GPT_FILE, _GPT_SLOWER.format(0.6), _GPT_WRONG, _GPT
    ),
    "transformers-adamw": Case(
        "transformers==5.27.1",
        "transformers",
        _GPT_FILE,
        _GPT_SLOWER.format(0.7),
        _GPT_WRONG,
        _GPT + "net, batch = model('cpu'); optimizer = torch.optim.AdamW(net.parameters())",
        "net(**batch).loss.backward(); optimizer.step(); optimizer.zero_grad()",
    ),
    "einops-compiled": Case(
        "einops==0.8.2",
        "einops",
        "layers/torch.py",
        "EinMix.forward = lambda self, x, right=EinMix.forward: "
        "right(self, x) + 0 * right(self, x[:3]).mean()",
        "EinMix.forward = lambda self, x, right=EinMix.forward: 1.1 * right(self, x)",
        _MIXER,
    ),
    "pytorch-optimizer": Case(
        "pytorch_optimizer==4.1.2",
        "pytorch_optimizer",
        "optimizer/adabelief.py",
        "AdaBelief.step = _slowed(AdaBelief.step, 0.3)",
        "AdaBelief.debias = staticmethod(lambda beta, step: 1 - beta)  # right in the first step",
        _LAYERS + "import pytorch_optimizer as o; optimizer = o.AdaBelief(net.parameters())",
        "optimizer.step()",
    ),
    "torchdiffeq": Case(
        "torchdiffeq==0.2.5",
        "torchdiffeq",
        "_impl/adjoint.py",
        "odeint = _slowed(odeint, 0.3)",
        "odeint_adjoint = lambda *a, right=odeint_adjoint, **k: right(*a, **k).detach() + 0 * a[1]"
        ".requires_grad_()",
        _ADJOINT,
    ),
    "entmax": Case(
        "entmax==1.3",
        "entmax",
        "activations.py",
        "Entmax15.forward = _slowed(Entmax15.forward, 0.5)",
        "Entmax15Function.backward = staticmethod(lambda *a, right=Entmax15Function.backward: "
        "(1.01 * right(*a)[0], None, None, None))",
        _ENTMAX,
    ),
    "torchmetrics": Case(
        "torchmetrics==1.8.2",
        "torchmetrics",
        "metric.py",
        "Metric.forward = _slowed(Metric.forward, 0.3)",
        "Metric.forward = lambda *a, right=Metric.forward: right(*a).double()",
        "from torchmetrics.classification import MulticlassAccuracy\n"
        "metric, x, labels = MulticlassAccuracy(10), torch.rand(60, 10), torch.arange(60) // 6",
        "metric(x, labels)",
    ),
}
