"""Task success, compared: pass@k and its relatives for each condition, and the contrasts between conditions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from wmaudit.conditions import BUILT_IN
from wmaudit.errors import UserError
from wmaudit.results.pairs import Pair
from wmaudit.results.settings import VerdictSettings
from wmaudit.results.tally import Counts, Tally
from wmaudit.results.verdicts import Contrast, Rate, Scoreboard
from wmaudit.stats.bootstrap import DRAWS
from wmaudit.stats.rates import pass_at_k, pass_hat_k
from wmaudit.stats.significance import mcnemar_p

MAX_CONTRASTS = 2000


@dataclass(frozen=True)
class ConditionResult:
    tasks: int
    seeds: int
    episodes: int
    """Errored ones included."""
    errors: int
    pass_at_k: dict[int, Rate]
    pass_hat_k: dict[int, dict[str, Any]]
    coverage: dict[int, float]
    """Tasks solved within their first k valid episodes, as a mean over seeds."""


@dataclass(frozen=True)
class Comparison:
    conditions: dict[str, ConditionResult]
    contrasts: list[Contrast]
    k: list[int]
    margin: float
    clusters: int
    regime: str | None
    caveats: list[str]

    def contrast(self, a: str, b: str, k: int) -> Contrast | None:
        return next((c for c in self.contrasts if (c.a, c.b, c.metric) == (a, b, f"pass@{k}")), None)

    def to_dict(self) -> dict[str, Any]:
        """What `wmaudit compare --json` prints."""
        result = asdict(self)
        for condition in result["conditions"].values():
            for measure in ("pass_at_k", "pass_hat_k", "coverage"):
                condition[measure] = {str(k): value for k, value in condition[measure].items()}
        return result


def compare_tally(
    tally: Tally,
    ks: Sequence[int],
    pairs: Sequence[Pair] = (),
    margin: float = VerdictSettings().margin,
    primary: tuple[str, str, int] | None = None,
    draws: int = DRAWS,
) -> Comparison:
    _check_size(tally, ks, pairs)
    any_errors = any(counts.errors.any() for counts in tally.conditions.values())
    cases = {name: _cases(counts, any_errors) for name, counts in tally.conditions.items()}
    scores = {name: pass_at_k(*counts, ks) for name, counts in cases.items()}
    untrained = [name for name, counts in tally.conditions.items() if counts.untrained]
    clusters = tally.clusters
    board = Scoreboard(scores, untrained, clusters, draws)

    conditions = {
        name: ConditionResult(
            tasks=len(tally.tasks),
            seeds=len(counts.seeds),
            episodes=int(counts.episodes.sum()),
            errors=int(counts.errors.sum()),
            pass_at_k=dict(zip(ks, board.rates(name), strict=True)),
            pass_hat_k=_all_win(cases[name], ks),
            coverage={k: float((counts.first_win < k).sum(axis=1).mean()) for k in ks},
        )
        for name, counts in tally.conditions.items()
    }
    k_of = {f"pass@{k}": k for k in ks}
    contrasts = board.contrasts(pairs, list(k_of), margin, primary and (*primary[:2], f"pass@{primary[2]}"))
    for contrast in contrasts:
        contrast.mcnemar_p = _mcnemar(tally.conditions[contrast.a], tally.conditions[contrast.b], k_of[contrast.metric])
    caveats = tally.caveats + _caveats(tally, contrasts)
    return Comparison(conditions, contrasts, list(ks), margin, int(clusters.max()) + 1, tally.regime, caveats)


def _check_size(tally: Tally, ks: Sequence[int], pairs: Sequence[Pair]) -> None:
    if max(len(pairs), len(tally.conditions)) * len(ks) > MAX_CONTRASTS:
        raise UserError(f"that is over the limit of {MAX_CONTRASTS:,} contrasts; name a --baseline, or give fewer --k")
    for name, counts in tally.conditions.items():
        fewest = counts.episodes.min(axis=0)
        if max(ks) > fewest.min():
            raise UserError(
                f"k = {max(ks)} is more than the {fewest.min()} rollouts that {name!r} has for task "
                f"{tally.tasks[fewest.argmin()]!r}; use a k of at most {tally.rollouts}"
            )


def _cases(counts: Counts, any_errors: bool) -> tuple[np.ndarray, np.ndarray]:
    """Episodes and wins as `[seeds, tasks, cases]`: errors left out, then all lost, then all won."""
    episodes = np.stack([counts.episodes - counts.errors, counts.episodes, counts.episodes], axis=-1)
    wins = np.stack([counts.wins, counts.wins, counts.wins + counts.errors], axis=-1)
    return (episodes, wins) if any_errors else (episodes[..., :1], wins[..., :1])


def _all_win(cases: tuple[np.ndarray, np.ndarray], ks: Sequence[int]) -> dict[int, dict[str, Any]]:
    by_k = pass_hat_k(*cases, ks).mean(axis=(0, 1)).T.tolist()
    return {
        k: {"value": None if np.isnan(value) else value, "bounds": bounds or [value, value]}
        for k, (value, *bounds) in zip(ks, by_k, strict=True)
    }


def _mcnemar(a: Counts, b: Counts, k: int) -> float | None:
    if any(len(side.seeds) > 1 or (side.episodes != k).any() or side.errors.any() for side in (a, b)):
        return None
    change = np.sign(a.wins) - np.sign(b.wins)
    return mcnemar_p(int((change > 0).sum()), int((change < 0).sum()))


def _caveats(tally: Tally, contrasts: Sequence[Contrast]) -> list[str]:
    caveats = []
    errors = [f"{name} {counts.errors.sum():,}" for name, counts in tally.conditions.items() if counts.errors.any()]
    if errors:
        caveats.append(
            f"Errored episodes: {', '.join(errors)}. Rates use the valid episodes, and a verdict stands only if it "
            "holds whether the errored ones were lost or won."
        )
    in_methods = {name for c in contrasts if c.scope == "methods" for name in (c.a, c.b)}
    for name, counts in tally.conditions.items():
        if name in in_methods and counts.seeds == [""] and name.lower() not in BUILT_IN:
            caveats.append(f"{name} has no training seed, so it counts as an untrained, fixed model.")
    return caveats
