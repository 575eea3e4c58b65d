"""Whether the placebos were placebos: what signal each condition's training really had."""

from statistics import fmean
from typing import Any

from wmaudit.records import RewardIntegrity, TrainingLog
from wmaudit.report.blocks import Block, Cell, Paragraph, Section
from wmaudit.report.findings import Findings
from wmaudit.report.tables import Columns, table
from wmaudit.report.wording import percent
from wmaudit.store.files import read_record
from wmaudit.store.run import INTEGRITY

MEASURES = {
    "reward": ("reward rate", "{:.2f}"),
    "zero_advantage": ("zero-advantage groups", "{:.0%}"),
    "format_failures": ("format failures", "{:.1%}"),
    "response_length": ("response tokens", "{:.0f}"),
    "entropy": ("entropy", "{:.3f}"),
    "kl": ("KL from base", "{:.3f}"),
    "teacher_gain": ("teacher's gain", "{:+.3f}"),
}
LEAK_WORTH_A_WARNING = 0.1


def section(findings: Findings) -> Section | None:
    blocks: list[Block] = []
    data: dict[str, Any] = {"conditions": {name: _summarise(logs) for name, logs in findings.training_logs.items()}}
    if folder := findings.run.manifest.analyses.get("integrity"):
        reward = read_record(findings.run.path / folder / INTEGRITY, RewardIntegrity)
        data |= reward.model_dump(exclude={"format_version"})
        text = (
            f"In {percent(reward.mismatch_passes)}% of training rows, the mismatched target is within the reward "
            f"threshold ({reward.threshold:g}) of the true one. On such a row a true prediction can earn the "
            "placebo's reward, which leaks true signal into the placebo."
        )
        blocks.append(Paragraph(text, "caveat" if reward.mismatch_passes > LEAK_WORTH_A_WARNING else "plain"))
    if summaries := list(data["conditions"].values()):
        columns: Columns = {"condition": [findings.label(name) for name in data["conditions"]]}
        for key, (header, template) in MEASURES.items():
            columns[header] = [_cell(summary.get(key), template) for summary in summaries]
        columns["rows dropped for length"] = [
            Cell(f"{summary['dropped_for_length']:,}", f"({summary['rows']:,} kept)") for summary in summaries
        ]
        caption = "Means over all steps and seeds and, in brackets, over the last tenth of the steps."
        blocks.append(table("integrity", caption, columns))
    return Section("Placebo integrity", blocks, {"integrity": data}) if blocks else None


def _summarise(logs: list[TrainingLog]) -> dict[str, Any]:
    summary: dict[str, Any] = {"rows": logs[0].rows, "dropped_for_length": logs[0].dropped_for_length}
    for key in MEASURES:
        if series := [values for log in logs if (values := [step[key] for step in log.steps if key in step])]:
            last = (values[-max(len(values) // 10, 1) :] for values in series)
            summary[key] = {"mean": fmean(map(fmean, series)), "last": fmean(map(fmean, last))}
    return summary


def _cell(measure: dict[str, float] | None, template: str) -> Cell:
    return Cell(template.format(measure["mean"]), f"({template.format(measure['last'])})") if measure else Cell("")
