"""What needs torchvision and torchaudio. `make reference` runs these."""

import pytest
import torch
from commands import LIGHT, rows_of, tool

from models import fcn_resnet, resnet18, wav2letter

torchvision = pytest.importorskip("torchvision")
torchaudio = pytest.importorskip("torchaudio")


def assert_same_network(ours, theirs, data, output_of=lambda output: output):
    ours, theirs, data = ours.double(), theirs.double().train(), data.double()
    for module in theirs.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()
    with torch.no_grad():
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            assert own.shape == other.shape
            # Or every batch norm's scale would be 1, and a swap of two would not show.
            own.copy_(other.add_(0.01 * torch.rand_like(other)))
    found, expected = ours(data), output_of(theirs(data))
    torch.testing.assert_close(found, expected)
    weights = torch.rand_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, list(ours.parameters()), weights),
        torch.autograd.grad(expected, list(theirs.parameters()), weights),
    )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_resnet18():
    theirs = torchvision.models.resnet18(weights=None)
    assert_same_network(resnet18.network(), theirs, torch.rand(2, 3, 64, 64))


def test_fcn_resnet():
    theirs = torchvision.models.segmentation.fcn_resnet50(weights=None, weights_backbone=None)
    images = torch.rand(2, 3, 48, 48)
    assert_same_network(fcn_resnet.network(48), theirs, images, lambda output: output["out"])


def test_wav2letter():
    theirs = torchaudio.models.Wav2Letter(num_classes=wav2letter.LETTERS)
    assert_same_network(wav2letter.network(), theirs, torch.rand(2, 1, wav2letter.SAMPLES))


def assert_ranked(*flags):
    done = tool(
        "rank", *flags, "--strategy", "autograd.grad*", "--rounds", 1, *LIGHT, "--format", "json"
    )
    assert [(row["rank"], row["checked"]) for row in rows_of(done).values()] == [(1, True)]


def test_rank_takes_a_classifier_by_name():
    assert_ranked("--model", "torchvision:resnet18", "--set", "side=32", "--want", "hvp")
    done = tool("rank", "--model", "torchvision:resnet19", "--want", "hvp", *LIGHT)
    assert done.returncode == 2
    assert "no classifier 'resnet19'; did you mean resnet18?" in done.stderr


SPEECH = """
import torch, torchaudio

class Transcription(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torchaudio.models.Wav2Letter(num_classes=28)

    def forward(self, waveforms, letters):
        return torch.nn.functional.nll_loss(self.network(waveforms), letters)

def transcription(device):
    return Transcription(), (torch.rand(2, 1, 700), torch.randint(28, (2, 3)))
"""


def test_rank_takes_a_torchaudio_model(tmp_path):
    (tmp_path / "speech.py").write_text(SPEECH)
    model = f"{tmp_path / 'speech.py'}:transcription"
    assert_ranked("--model", model, "--wrt", "parameters", "--want", "gradient")
