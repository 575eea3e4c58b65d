"""How often `wmaudit.compare` gives each verdict on simulated audits whose truth is known. Prints a Markdown table.

An audit has 274 tasks and 64 rollouts. A third of the tasks always fail. On the others the two conditions differ by
a task effect and by an effect of each training seed, scaled so that over all tasks the task effect has an SD of
5 points, and the seed effect and the true difference are as stated. Chances stay clear of 0 and 1, so none is cut off.
"""

import argparse
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import wmaudit
from wmaudit.progress import progress

TASKS, ROLLOUTS = 274, 64
SOLVABLE = 2 / 3
TASK_SD = 0.05
MARGIN = 0.02


class Design(NamedTuple):
    seeds: int
    spread: float
    difference: float


DESIGNS = [
    *(Design(n, spread, truth) for truth in (0, MARGIN) for n in (3, 5) for spread in (0, 0.005, 0.01, 0.02)),
    *(Design(n, 0.01, 0.08) for n in (3, 5)),
]


@cache
def _episodes(seeds: int) -> pd.DataFrame:
    side, seed, task, sample = np.indices((2, seeds, TASKS, ROLLOUTS), dtype=np.int16).reshape(4, -1)
    condition = pd.Categorical.from_codes(side, ["gt", "mis"])
    task_id = pd.Categorical.from_codes(task, [f"task-{number:03}" for number in range(TASKS)])
    return pd.DataFrame({"condition": condition, "seed": seed, "task_id": task_id, "sample": sample})


def simulate(design: Design, rng: np.random.Generator) -> pd.DataFrame:
    task_effect = rng.normal(design.difference / SOLVABLE, TASK_SD / np.sqrt(SOLVABLE), TASKS)
    seed_effect = rng.normal(0, design.spread / SOLVABLE, (2, design.seeds, 1))
    chance = rng.uniform(0.3, 0.7, TASKS) + np.array([0.5, -0.5])[:, None, None] * task_effect + seed_effect
    chance *= rng.random(TASKS) < SOLVABLE
    success = np.arange(ROLLOUTS) < rng.binomial(ROLLOUTS, chance.clip(0, 1))[..., None]
    return _episodes(design.seeds).assign(success=success.ravel())


def verdict_rates(design: Design, audits: int) -> dict[str, float]:
    """`detected` is the share with a significant difference, also where `equivalent` takes precedence."""
    rng = np.random.default_rng(DESIGNS.index(design))
    counts: Counter[str] = Counter()
    for _ in range(audits):
        # With several seeds the bootstrap is only shown beside the verdict, so its draws are time wasted.
        (contrast,) = wmaudit.compare(simulate(design, rng), 1, margin=MARGIN, primary=("gt", "mis"), draws=1).contrasts
        counts[contrast.verdict] += 1
        counts["detected"] += contrast.p is not None and contrast.p < 0.05
    return {name: counts[name] / audits for name in ("better", "worse", "equivalent", "inconclusive", "detected")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--audits", type=int, default=2000, help="simulated audits for each row")
    audits = parser.parse_args().audits
    print("| True difference | Seeds | Seed spread | `better` | `worse` | `equivalent` | `inconclusive` | p < 0.05 |")
    print("|---" * 8 + "|")
    with progress("designs", len(DESIGNS)) as advance:
        for design in DESIGNS:
            rates = " | ".join(f"{rate:.1%}" for rate in verdict_rates(design, audits).values())
            print(f"| {100 * design.difference:g} | {design.seeds} | {100 * design.spread:g} | {rates} |", flush=True)
            advance(1)


if __name__ == "__main__":
    main()
