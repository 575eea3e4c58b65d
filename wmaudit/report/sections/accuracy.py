"""Held-out prediction accuracy: whether training taught what it was meant to."""

from dataclasses import asdict

from wmaudit.report.blocks import Block, Section
from wmaudit.report.findings import Findings
from wmaudit.report.tables import Columns, bounds, table, verdict_columns, withheld_notes
from wmaudit.report.wording import counted, percent, rate_cell


def section(findings: Findings) -> Section | None:
    if not (accuracy := findings.accuracy):
        return None
    results = list(accuracy.conditions.values())
    columns: Columns = {
        "condition": [findings.label(name) for name in accuracy.conditions],
        "correct": [rate_cell(result.accuracy) for result in results],
        "wrong dynamics": [percent(result.wrong_dynamics) for result in results],
        "format failure": [percent(result.format_failures) for result in results],
    }
    if any(result.unjudged for result in results):
        columns["unjudged"] = [percent(result.unjudged) for result in results]
        columns["correct at most"] = [percent(result.accuracy.bounds[1]) for result in results]
    if len(splits := results[0].by_split) > 1:
        columns |= {f"correct, {split}": [percent(result.by_split[split]) for result in results] for split in splits}
    caption = (
        f"Predictions of the next observation in percent, with 95% intervals, on "
        f"{counted(accuracy.transitions, 'held-out transition')} in {counted(accuracy.clusters, 'cluster')}."
    )
    blocks: list[Block] = [table("accuracy", caption, columns)]
    if contrasts := accuracy.contrasts:
        columns = verdict_columns(contrasts) | {"unjudged wrong or right": [bounds(c) for c in contrasts]}
        caption = "Paired differences in prediction accuracy in points, with 95% intervals."
        blocks += [table("accuracy-verdicts", caption, columns), *withheld_notes(contrasts)]
    return Section("Prediction accuracy", blocks, {"accuracy": asdict(accuracy)}, in_summary=True)
