"""Measures both error rates of the verdicts on made-up samples, with noise at all three levels.

A table is looked at after every parent, as if it were interrupted and resumed each time,
and a row is dropped as soon as it has a verdict. The sizes of the errors are those that two real
builds have. The same seeds always give the same figures.
"""

import math
import random
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from autograd_bench import markdown
from autograd_bench.stats import noise
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, Criteria, Evidence, Timing, decide

MARGIN = 0.02
PARENT, FORK, CALLS = 0.004, 0.006, 0.008
FORKS, FREEDOM_OF_A_ROUND = 2, 6


class Noise(NamedTuple):
    shared: float = 0.0
    """The share of each level's variance that all rows have in common."""
    has_heavy_tails: bool = False
    scale: float = 1.0
    spread: float = 0.0
    """The standard deviation of the log of each row's own scale."""


NOISES = {
    "as measured": Noise(),
    "half of it shared by all rows": Noise(shared=0.5),
    "nine tenths shared": Noise(shared=0.9),
    "heavy-tailed": Noise(has_heavy_tails=True),
    "three times as large": Noise(scale=3),
    "unlike from row to row": Noise(spread=0.7),
    "all of those, half shared": Noise(0.5, True, 3, 0.7),
}


def _errors(generator, kind, rows):
    """Draw an error of variance 1 for each row. Heavy tails are Student's with 3 degrees."""

    def draw():
        divisor = math.sqrt(generator.gammavariate(1.5, 2)) if kind.has_heavy_tails else 1
        return generator.gauss(0, 1) / divisor

    common = math.sqrt(kind.shared) * draw()
    return [common + math.sqrt(1 - kind.shared) * draw() for _ in range(rows)]


def verdicts(generator, kind, rows, speedup):
    """Return the verdicts of one table, all of whose rows have this true speedup."""
    scales = [kind.scale * generator.lognormvariate(0, kind.spread) for _ in range(rows)]
    samples, decided = [[] for _ in range(rows)], {}
    criteria = Criteria(MARGIN, TABLE_ERROR_RATE / rows)
    for parent in range(round(12 * math.sqrt(kind.scale))):
        waiting = [row for row in range(rows) if row not in decided]
        of_parents = _errors(generator, kind, rows)
        for _ in range(FORKS):
            of_forks, of_calls = (_errors(generator, kind, rows) for _ in range(2))
            for row in waiting:
                error = PARENT * of_parents[row] + FORK * of_forks[row] + CALLS * of_calls[row]
                seen = generator.gammavariate(FREEDOM_OF_A_ROUND / 2, 2 / FREEDOM_OF_A_ROUND)
                value, variance = (
                    math.log(speedup) + scales[row] * error,
                    (scales[row] * CALLS) ** 2,
                )
                samples[row].append(
                    noise.Sample(parent, value, 1.0, seen * variance, FREEDOM_OF_A_ROUND)
                )
        if waiting and parent + 1 >= noise.FEWEST_PARENTS:
            fitted = noise.fit(samples)
            for row in waiting:
                evidence = Evidence(timing=Timing(noise.locate(samples[row], fitted)))
                if (verdict := decide(evidence, criteria).verdict) != "unsure":
                    decided[row] = verdict
    return [decided.get(row, "unsure") for row in range(rows)]


def rates(kind, rows, tables):
    """Return the shares of unchanged tables with a false verdict, and of two kinds of row.

    Those are the unchanged rows that are `same`, and the rows at the threshold that are.
    """
    generator = random.Random(rows)
    unchanged, changed = (
        [verdicts(generator, kind, rows, speedup) for _ in range(tables)]
        for speedup in (1, 1 / (1 + MARGIN))
    )
    false = sum(bool({"faster", "slower"} & set(table)) for table in unchanged) / tables
    return false, *(
        sum(t.count("same") for t in own) / rows / tables for own in (unchanged, changed)
    )


def _line(name, rows, tables):
    false, right, wrong = rates(NOISES[name], rows, tables)
    return [name, str(rows), f"{false:.1%}", f"{wrong:.2%}", f"{right:.0%}"]


def main():
    header = ["noise", "rows", "false tables", "changed rows called same", "unchanged, and same"]
    sizes = (1, 4000), (6, 1000), (44, 400)
    with ProcessPoolExecutor() as pool:
        lines = [pool.submit(_line, name, *size) for name in NOISES for size in sizes]
    print(markdown.table(header, [line.result() for line in lines]))


if __name__ == "__main__":
    main()
