"""Everything that several sections need, computed once from a run's records."""

from dataclasses import dataclass
from functools import cached_property

from wmaudit.records import TrainingLog
from wmaudit.report.blocks import Cell
from wmaudit.report.style import colours
from wmaudit.results.accuracy import Accuracy, prediction_accuracy
from wmaudit.results.api import compare_sources
from wmaudit.results.comparison import Comparison, compare_tally
from wmaudit.results.settings import VerdictSettings
from wmaudit.results.sources import run_settings, run_source
from wmaudit.results.tally import Tally, tally
from wmaudit.store.run import Run

ATTRIBUTION = {
    ("gt", "base"): "in all",
    ("gt", "mis"): "correct targets",
    ("mis", "coin"): "matching wrong targets",
    ("coin", "base"): "random-reward training",
}
"""The first difference is the sum of the other three."""


@dataclass(frozen=True)
class Findings:
    run: Run
    settings: VerdictSettings
    colours: dict[str, str]
    caveats: list[str]
    tallies: dict[str, Tally]
    """By regime, like the next two."""
    results: dict[str, Comparison]
    """What `wmaudit compare` gives on the run."""
    curves: dict[str, Comparison]
    """Rates and the attribution's differences at every power of two. Their verdicts are not the run's."""
    accuracy: Accuracy | None

    @cached_property
    def training_logs(self) -> dict[str, list[TrainingLog]]:
        """For each condition that has been trained, a log for each seed."""
        logs: dict[str, list[TrainingLog]] = {}
        for arm in self.run.manifest.arms:
            if log := self.run.training_log(arm):
                logs.setdefault(arm.condition, []).append(log)
        return logs

    def label(self, condition: str) -> Cell:
        return Cell(condition, colour=self.colours[condition])


def find(run: Run) -> Findings:
    source, accuracy = run_source(run), prediction_accuracy(run)
    tallies: dict[str, Tally] = {regime: tally([source], regime) for regime in source.rows["regime"].unique()}
    results = {regime: compare_sources(counted, [source]) for regime, counted in tallies.items()}
    curves = {regime: _curves(counted, results[regime]) for regime, counted in tallies.items()}
    caveats = source.caveats + [caveat for result in results.values() for caveat in result.caveats]
    if accuracy:
        caveats += accuracy.caveats
        for result in results.values():
            accuracy.gate(result)
    names = dict.fromkeys([*run.manifest.conditions, *(name for r in results.values() for name in r.conditions)])
    return Findings(
        run, run_settings(run), colours(names), list(dict.fromkeys(caveats)), tallies, results, curves, accuracy
    )


def _curves(counted: Tally, result: Comparison) -> Comparison:
    ks = {*(2**power for power in range(counted.rollouts.bit_length())), counted.rollouts, *result.k}
    pairs = [pair for pair in ATTRIBUTION if set(pair) <= set(counted.conditions)]
    return compare_tally(counted, sorted(ks), pairs, result.margin)
