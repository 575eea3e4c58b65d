"""Drawing that several figures share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def panels(figure: Figure, count: int, per_row: int, sharey: bool = False) -> list[Axes]:
    columns = min(count, per_row)
    grid = figure.subplots(-(-count // columns), columns, squeeze=False, sharey=sharey).ravel()
    for spare in grid[count:]:
        spare.remove()
    return list(grid[:count])


def k_axis(axes: Axes, ks: Sequence[int]) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xticks(ks, map(str, ks))
    axes.minorticks_off()
    axes.set_xlabel("k")


def in_percent(rows: Sequence[Sequence[float | None]]) -> np.ndarray:
    """Columns, with NaN for what is undefined, which matplotlib leaves as a gap."""
    return 100 * np.array(rows, dtype=float).T
