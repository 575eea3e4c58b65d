"""Episodes counted by condition, seed and task, after the checks that make the conditions comparable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wmaudit.conditions import BUILT_IN, Condition
from wmaudit.errors import UserError, unknown_name
from wmaudit.results.rows import ALFWORLD_GAME, BLANK, Rows, clean_rows
from wmaudit.results.sources import Source

MAX_CELLS = 20_000_000
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Counts:
    """One condition's episodes. Arrays are `[seeds, tasks]`."""

    seeds: list[str]
    untrained: bool
    episodes: np.ndarray
    errors: np.ndarray
    wins: np.ndarray
    first_win: np.ndarray
    """How many valid episodes came before the first win."""

    def of_tasks(self, keep: np.ndarray) -> "Counts":
        arrays = {name: getattr(self, name)[:, keep] for name in ("episodes", "errors", "wins", "first_win")}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Tally:
    tasks: np.ndarray
    """Sorted ids."""
    labels: dict[str, np.ndarray]
    """Each task's `cluster`, `split` and `task_type`; empty where unknown."""
    conditions: dict[str, Counts]
    regime: str | None
    caveats: list[str]

    @property
    def clusters(self) -> np.ndarray:
        """Each task's cluster, numbered from 0. A task in none is a cluster of its own."""
        numbers: dict[str | int, int] = {}
        return np.array([numbers.setdefault(name or n, len(numbers)) for n, name in enumerate(self.labels["cluster"])])

    @property
    def rollouts(self) -> int:
        """The fewest that any task has."""
        return min(int(counts.episodes.min()) for counts in self.conditions.values())

    def of_tasks(self, keep: np.ndarray) -> "Tally":
        return replace(
            self,
            tasks=self.tasks[keep],
            labels={label: values[keep] for label, values in self.labels.items()},
            conditions={name: counts.of_tasks(keep) for name, counts in self.conditions.items()},
        )


def tally(sources: Sequence[Source], regime: str | None = None, intersect: bool = False) -> Tally:
    rows, regime = _in_regime(clean_rows(sources), regime)
    task, tasks = _renumber(rows, "task_id")
    seed, seeds = _renumber(rows, "seed", numeric=True)
    _refuse_past_limit(len(rows.names["condition"]) * len(seeds))
    arm, arms = _compact(rows.codes["condition"].astype(np.int64) * len(seeds) + seed)
    _refuse_past_limit(len(arms) * len(tasks))
    arrays = _count(rows, arm * len(tasks) + task, shape=(len(arms), len(tasks)))

    definitions = {name: condition for source in sources for name, condition in source.definitions.items()}
    conditions = {}
    for code in np.unique(arms // len(seeds)):
        name, own = rows.names["condition"][code], arms // len(seeds) == code
        own_seeds = [seeds[index] for index in arms[own] % len(seeds)]
        if "" in own_seeds and len(own_seeds) > 1:
            raise UserError(f"only some episodes of {name!r} have a seed; give the training seed in all of its rows")
        untrained = _is_untrained(name, own_seeds, definitions)
        conditions[name] = Counts(own_seeds, untrained, *(array[own] for array in arrays))
    _refuse_lookalikes(list(conditions))

    labels = {label: _per_task(rows, label, task, len(tasks)) for label in ("cluster", "split", "task_type")}
    for index in np.flatnonzero(labels["cluster"] == ""):
        if game := ALFWORLD_GAME.search(tasks[index]):
            labels["cluster"][index] = game["folder"]
    caveats = list(dict.fromkeys(caveat for source in sources for caveat in source.caveats))
    return _on_shared_tasks(Tally(np.array(tasks, dtype=object), labels, conditions, regime, caveats), intersect)


def _in_regime(rows: Rows, regime: str | None) -> tuple[Rows, str | None]:
    regimes = rows.names["regime"][1:]
    if regime is None:
        if len(regimes) > 1:
            raise UserError(f"the results hold several regimes ({', '.join(regimes[:10])}); choose one with --regime")
        return rows, regimes[0] if regimes else None
    regime = regime.lower()
    if regime not in regimes:
        raise unknown_name("regime", regime, regimes)
    return rows.where(np.isin(rows.codes["regime"], [BLANK, rows.names["regime"].index(regime)])), regime


def _refuse_past_limit(cells: int) -> None:
    if cells > MAX_CELLS:
        raise UserError(
            f"conditions x seeds x tasks passes the limit of {MAX_CELLS:,}; "
            "check that the seed column holds the training seed, not each episode's"
        )


def _compact(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each code's position among the codes in use, and those codes."""
    used = np.bincount(codes) > 0
    return (np.cumsum(used) - 1)[codes], np.flatnonzero(used)


def _renumber(rows: Rows, label: str, numeric: bool = False) -> tuple[np.ndarray, list[str]]:
    """Number a label's values in sorted order, so that no result depends on the order of the rows."""
    codes, names = rows.codes[label], rows.names[label]
    used = np.flatnonzero(np.bincount(codes)).tolist()
    used.sort(key=lambda code: (len(names[code]) if numeric else 0, names[code]))
    position = np.zeros(len(names), np.int64)
    position[used] = np.arange(len(used))
    return position.take(codes), [names[code] for code in used]


def _count(rows: Rows, cell: np.ndarray, shape: tuple[int, int]) -> list[np.ndarray]:
    """The arrays of `Counts`, for all arms."""
    sample, samples = _renumber(rows, "sample", numeric=True)
    episode = cell * len(samples) + sample
    if not (episode[1:] > episode[:-1]).all():
        order = np.argsort(episode)
        rows, cell, episode = rows.where(order), cell[order], episode[order]
    if (repeated := episode[1:] == episode[:-1]).any():
        row = int(repeated.argmax())
        labels = [label for label in ("condition", "seed", "task_id", "sample") if rows.name(label, row)]
        which = ", ".join(f"{label} {rows.name(label, row)!r}" for label in labels)
        raise UserError(
            f"duplicate episodes ({repeated.sum():,}), such as {which}; "
            "remove the repeats, or tell them apart by condition, seed or sample"
        )

    # Sorted, each cell's episodes are a stretch of rows, so counting is a search for where the stretches start.
    starts = np.searchsorted(cell, np.arange(shape[0] * shape[1] + 1))
    error_rows, win_rows = np.flatnonzero(rows.errored), np.flatnonzero(rows.won)
    errors_before, wins_before = np.searchsorted(error_rows, starts), np.searchsorted(win_rows, starts)
    wins = np.diff(wins_before)
    first_row = np.append(win_rows, len(cell))[wins_before[:-1]]
    first_win = first_row - starts[:-1] - (np.searchsorted(error_rows, first_row) - errors_before[:-1])
    arrays = np.diff(starts), np.diff(errors_before), wins, np.where(wins > 0, first_win, _NEVER)
    return [array.reshape(shape) for array in arrays]


def _is_untrained(name: str, seeds: list[str], definitions: dict[str, Condition]) -> bool:
    if known := definitions.get(name) or BUILT_IN.get(name.lower()):
        return not known.has_own_weights
    return seeds == [""]


def _refuse_lookalikes(names: list[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise UserError(f"conditions {other!r} and {name!r} differ only in case; spell them alike, or rename one")


def _per_task(rows: Rows, label: str, task: np.ndarray, tasks: int) -> np.ndarray:
    codes, names = rows.codes[label], rows.names[label]
    given = np.flatnonzero(codes != BLANK)
    per_task = np.full(tasks, BLANK)
    per_task[task[given]] = codes[given]
    if label == "cluster" and len(torn := given[per_task[task[given]] != codes[given]]):
        both = f"{rows.name(label, torn[0])!r} and {names[per_task[task[torn[0]]]]!r}"
        raise UserError(f"task {rows.name('task_id', torn[0])!r} is in clusters {both}; give each task one cluster")
    return np.array(names, dtype=object)[per_task]


def _on_shared_tasks(counted: Tally, intersect: bool) -> Tally:
    shared = np.all([counts.episodes.all(axis=0) for counts in counted.conditions.values()], axis=0)
    if shared.all():
        return counted
    if not shared.any():
        raise UserError("the conditions and seeds have no task in common; check that they spell task_id alike")
    if not intersect:
        task = int(shared.argmin())
        name, counts = next((n, c) for n, c in counted.conditions.items() if not c.episodes[:, task].all())
        seed = counts.seeds[int(counts.episodes[:, task].argmin())]
        raise UserError(
            f"the conditions cover different task sets: {name!r}{f' (seed {seed})' if seed else ''} lacks task "
            f"{counted.tasks[task]!r}; add --intersect (in Python, intersect=True) to compare on the intersection, "
            f"{shared.sum():,} of {len(shared):,} tasks"
        )
    left_out = f"{(~shared).sum():,} of {len(shared):,} tasks are left out, because not every condition played them."
    return replace(counted.of_tasks(shared), caveats=[*counted.caveats, left_out])
