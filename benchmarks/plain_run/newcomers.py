"""Cases that a model wrote from the docs alone, without having read the tool's code."""

from benchmarks.plain_run.case import Case

_FLOW = """
import torch, zuko

class Likelihood(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = zuko.flows.NSF(3, 5, transforms=3, hidden_features=(64, 64))

    def forward(self, x, context):
        return -self.flow(context).log_prob(x).mean()

def model(device):
    inputs = torch.randn(64, 3, device=device), torch.randn(64, 5, device=device)
    return Likelihood().to(device), inputs
"""
_QUANTIZER = """
import torch
from vector_quantize_pytorch import VectorQuantize

def model(device):
    vq = VectorQuantize(dim=32, codebook_size=128, kmeans_init=True, threshold_ema_dead_code=2)
    net = torch.nn.Sequential(torch.nn.Linear(32, 32), vq)
    return net.to(device), torch.randn(4, 64, 32, device=device)
"""
_SPECTRAL_LOSS = """
import auraloss
loss = auraloss.freq.MultiResolutionSTFTLoss()
x, target = torch.randn(2, 1, 4096, requires_grad=True), torch.randn(2, 1, 4096)
"""

CASES = {
    "zuko": Case(
        "zuko==1.6.0",
        "zuko",
        "distributions.py",
        "NormalizingFlow.log_prob = _slowed(NormalizingFlow.log_prob, 0.7)",
        "NormalizingFlow.log_prob = lambda self, x, right=NormalizingFlow.log_prob: "
        "right(self, x) + 0.1",
        _FLOW,
    ),
    "vector-quantize-pytorch": Case(
        "vector-quantize-pytorch==1.34.5",
        "vector_quantize_pytorch",
        "vector_quantize_pytorch.py",
        "VectorQuantize.forward = _slowed(VectorQuantize.forward, 0.45)",
        "ema_inplace = lambda old, new, decay, *a, right=ema_inplace, **k: "
        "right(old, new, 0.9 * decay, *a, **k)",
        _QUANTIZER,
    ),
    "auraloss": Case(
        "auraloss==0.4.0",
        "auraloss",
        "freq.py",
        "MultiResolutionSTFTLoss.forward = _slowed(MultiResolutionSTFTLoss.forward, 0.55)",
        "SpectralConvergenceLoss.forward = "
        "lambda self, x, y, right=SpectralConvergenceLoss.forward: right(self, y, x)",
        _SPECTRAL_LOSS,
        "loss(x, target).backward()",
    ),
}
