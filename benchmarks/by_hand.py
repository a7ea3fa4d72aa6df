"""`rank` on what researchers compute, against code written by hand, and on a real transformer.

Each line prints what it measured. The lines that begin with minilm need the package transformers.
"""

import statistics
from functools import partial

import torch

from benchmarks import rank, research
from benchmarks.lines import ONE_THREAD, main, tool

_SECONDS_IN_TURNS = 6


def _best(*flags):
    rows, seconds = tool("rank", *flags)
    (best,) = (row for row in rows if row["recommended"])
    return best, rows, seconds


def _against_the_hand(name, tables, _folder):
    """The printed code is timed whole, with its set-up, as a training step would run it."""
    getter, flags, ways = research.TRIALS[name]
    model, losses, names = f"{research.__file__}:{getter.__name__}", [], set()
    torch.set_num_threads(1)
    for _ in range(tables):
        best = _best("--model", model, *flags, *ONE_THREAD)[0]
        scope, arguments = {}, getter("cpu")
        exec(best["code"].rpartition("\nresult = ")[0], scope)
        calls = {way: partial(call, *arguments) for way, call in ways.items()}
        pasted = partial(scope["differentiate"], *arguments)
        if "--then-backward" in flags:
            pasted = partial(_afresh, arguments[0], pasted)
        for call in calls.values():
            torch.testing.assert_close(pasted(), call(), rtol=1e-3, atol=1e-5)
        passes = rank.in_turns(calls | {"pasted": pasted}, "pasted", _SECONDS_IN_TURNS)
        ratios = (statistics.median(one[way] for one in passes if way in one) for way in ways)
        losses.append(1 / min(ratios))
        names.add(best["strategy"])
    shares = ", ".join(f"{loss:.2f}" for loss in losses)
    return f"{' or '.join(sorted(names))}: agrees, and takes {shares} of the best time by hand"


def _afresh(network, step):
    network.zero_grad()
    return step()


def _minilm(flags, _tables, _folder):
    model = ("--model", f"{research.__file__}:minilm", "--wrt", "parameters", "--max-memory", "8G")
    best, rows, seconds = _best(*model, "--gpu", -1, *flags)
    advice = any("attention_mask[" in (row["message"] or "") for row in rows)
    return (
        f"{best['strategy']}, {1000 * best['seconds']:.0f} ms, checked: {best['checked']}; "
        f"names the mask to pass: {advice}; the command took {seconds:.0f} s"
    )


_BY_SAMPLE = ["--want", "per-sample-gradients"]
LINES = {
    **{name: partial(_against_the_hand, name) for name in research.TRIALS},
    "minilm-hvp": partial(_minilm, ["--want", "hvp"]),
    "minilm-by-sample": partial(_minilm, _BY_SAMPLE),
    "minilm-ready-mask": partial(_minilm, [*_BY_SAMPLE, "--set", "ready_mask=True"]),
}

if __name__ == "__main__":
    main("by_hand", __doc__, LINES)
