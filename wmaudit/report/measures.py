"""Means that describe conditions, with 95% intervals and no verdicts: behaviour, reasoning and probes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes

from wmaudit.records import Arm
from wmaudit.report.blocks import Cell
from wmaudit.stats.bootstrap import bootstrap_means
from wmaudit.stats.estimate import estimate
from wmaudit.store.run import Run

RESAMPLES = 2000
NOT_APPLICABLE = "not applicable"

T = TypeVar("T")
Values = Mapping[tuple[str, str], float]
"""One seed's value for each unit, by the unit's cluster and its id."""


@dataclass(frozen=True)
class Mean:
    value: float
    low: float | None
    high: float | None
    """The limits are None with a single cluster, or for an unbounded quantity that never varied."""
    units: int


class Measure:
    """One quantity under several conditions, each with one or more seeds, on the units that all of them have."""

    def __init__(self, values: Mapping[str, Sequence[Values]], span: tuple[float, float] | None = (0, 1)) -> None:
        """A seed with no values is left out, and so is a condition with no such seed."""
        present = {name: found for name, seeds in values.items() if (found := [seed for seed in seeds if seed])}
        every = [set(seed) for seeds in present.values() for seed in seeds]
        units = sorted(set.intersection(*every)) if every else []
        self._span = span
        self._clusters = np.unique([cluster for cluster, _ in units], return_inverse=True)[1]
        self._sides = {
            name: np.array([[[seed[unit]] for unit in units] for seed in seeds], dtype=float)
            for name, seeds in present.items()
            if units
        }
        self.means = {name: self._estimate(side) for name, side in self._sides.items()}

    def difference(self, a: str, b: str) -> Mean | None:
        return self._estimate(self._sides[a], self._sides[b]) if {a, b} <= self._sides.keys() else None

    def _estimate(self, *sides: np.ndarray) -> Mean:
        per_unit = sides[0].mean(axis=0) - sum(side.mean(axis=0) for side in sides[1:])
        if not self._clusters.any() or (self._span is None and not np.ptp(per_unit)):
            return Mean(float(per_unit.mean()), None, None, len(per_unit))
        resampled = bootstrap_means(per_unit, self._clusters, RESAMPLES, np.random.default_rng(0))
        found = estimate(sides, self._clusters, self._span, resampled)
        low, high = found.interval()
        return Mean(found.value.item(), low.item(), high.item(), len(per_unit))


def by_condition(run: Run, read: Callable[[Arm], list[T]]) -> dict[str, list[list[T]]]:
    """What `read` finds, for each condition and then each seed that has any."""
    found: dict[str, list[list[T]]] = {}
    for arm in run.manifest.arms:
        if rows := read(arm):
            found.setdefault(arm.condition, []).append(rows)
    return found


def mean_cell(mean: Mean | None, scale: float = 100, style: str = "z.1f") -> Cell:
    if mean is None:
        return Cell(NOT_APPLICABLE)
    if mean.low is None or mean.high is None:
        return Cell(f"{scale * mean.value:{style}}")
    return Cell(f"{scale * mean.value:{style}}", f"[{scale * mean.low:{style}}, {scale * mean.high:{style}}]")


def draw_means(
    axes: Axes, means: Mapping[str, Mean | None], colours: Mapping[str, str], scale: float = 100, hollow: bool = False
) -> None:
    """A dot and its interval on a row for each name. Hollow dots sit just above the solid ones of the same row."""
    for row, (name, mean) in enumerate(means.items()):
        if mean:
            height, colour = row - 0.2 * hollow, colours[name]
            axes.plot(scale * np.array([mean.low, mean.high], dtype=float), [height] * 2, color=colour, linewidth=1.2)
            axes.plot(scale * mean.value, height, "o", color=colour, markerfacecolor="white" if hollow else colour)
    axes.set_yticks(range(len(means)), list(means))
    axes.set_ylim(len(means) - 0.5, -0.7)
