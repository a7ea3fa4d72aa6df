"""`rank` on modules whose parameters are reached in more ways than one."""

import pytest
import torch
from user_models import parameters


@pytest.mark.parametrize("features", ["listed", "recomputed", "shared repeated"])
def test_each_ranked_strategy_gives_the_gradient_of_backward_and_harms_nothing(rank, features):
    module, inputs = parameters.network("cpu", features)
    ranking, own = rank(module, inputs, wrt="parameters"), list(module.parameters())
    expected = torch.autograd.grad(module(*inputs), own)
    assert ranking.rows[0]["rank"] and "wrong" not in {row["status"] for row in ranking.rows}
    for row in filter(lambda row: row["rank"], ranking.rows):
        exec(row["code"], scope := {"function": module, "inputs": inputs})
        torch.testing.assert_close(scope["result"], expected)
        assert row["checked"] and list(map(id, module.parameters())) == list(map(id, own))


def test_the_code_for_per_sample_gradients_leaves_a_repeated_layer_trainable(rank):
    module, inputs = parameters.network("cpu", "shared repeated")
    code = rank(module, inputs, "per-sample-gradients", wrt="parameters").best["code"]
    exec(code, {"function": module, "inputs": inputs})
    module(*inputs).backward()
    assert isinstance(module.first.weight, torch.nn.Parameter) and module.first.weight.grad.any()


def test_a_packed_sequence_is_named_and_cudnn_is_not_blamed(rank):
    ranking = rank(*parameters.packing("cpu"), "hvp", wrt="parameters", strategy="vjp(grad)*")
    (row,) = ranking.rows
    assert row["status"] == "unsupported" and "packed sequence" in row["message"]


def test_a_reentrant_checkpoint_is_named_with_its_remedy(rank):
    refused = [row for row in rank(*parameters.checkpointed("cpu"), "jvp").rows if not row["rank"]]
    assert {row["status"] for row in refused} == {"unsupported"}
    assert all("use_reentrant=False" in row["message"] for row in refused)
