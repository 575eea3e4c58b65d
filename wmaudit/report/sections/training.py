"""Training curves."""

from functools import partial

import matplotlib.figure
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from wmaudit.records import TrainingLog
from wmaudit.report.blocks import Figure, Section
from wmaudit.report.charts import panels
from wmaudit.report.findings import Findings

MEASURES = {
    "reward": "reward",
    "zero_advantage": "zero-advantage groups",
    "format_failures": "format failures",
    "response_length": "response length (tokens)",
    "entropy": "entropy (nats)",
    "kl": "KL from base (nats)",
    "loss": "loss",
    "teacher_gain": "teacher's gain (nats)",
}
POINTS = 40
PANELS_PER_ROW = 4


def section(findings: Findings) -> Section | None:
    logged = {key for logs in findings.training_logs.values() for log in logs for step in log.steps for key in step}
    if not (measures := [key for key in MEASURES if key in logged]):
        return None
    caption = "Means over seeds, in bands from the lowest seed to the highest. Nearby steps are averaged."
    size = 9.0, 0.5 + 2.1 * -(-len(measures) // PANELS_PER_ROW)
    return Section("Training", [Figure("training", caption, partial(_draw, findings, measures), size)])


def _draw(findings: Findings, measures: list[str], figure: matplotlib.figure.Figure) -> None:
    for axes, key in zip(panels(figure, len(measures), PANELS_PER_ROW), measures, strict=True):
        for name, logs in findings.training_logs.items():
            curve, colour = _by_seed(logs, key), findings.colours[name]
            if curve.empty:
                continue
            axes.fill_between(curve.index, curve.min(axis=1), curve.max(axis=1), color=colour, alpha=0.15, linewidth=0)
            axes.plot(curve.index, curve.mean(axis=1), color=colour, linewidth=1.2, marker="." * (len(curve) < 5))
        axes.set_title(MEASURES[key], fontsize=9.5)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    handles = [Line2D([], [], color=findings.colours[name]) for name in findings.training_logs]
    figure.legend(handles, list(findings.training_logs), loc="outside upper center", ncols=6)


def _by_seed(logs: list[TrainingLog], key: str) -> pd.DataFrame:
    """A column for each seed, indexed by step. Some measures are logged on a few steps only."""
    seeds = [{step["step"]: step[key] for step in log.steps if key in step} for log in logs]
    frame = pd.DataFrame(dict(enumerate(seeds)), dtype=float).sort_index().reset_index(names="step")
    return frame.groupby(frame.index // max(-(-len(frame) // POINTS), 1)).mean().set_index("step")
