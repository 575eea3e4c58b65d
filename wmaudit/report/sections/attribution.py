"""GT - BASE as the sum of three differences, at every k."""

from functools import partial

import matplotlib.figure

from wmaudit.report import wording
from wmaudit.report.blocks import Block, Figure, Paragraph, Section
from wmaudit.report.charts import in_percent, k_axis, panels
from wmaudit.report.findings import ATTRIBUTION, Findings
from wmaudit.report.style import INK, MUTED, RULE
from wmaudit.report.tables import Columns, regime_table
from wmaudit.results.comparison import Comparison
from wmaudit.results.pairs import Pair
from wmaudit.results.verdicts import Contrast

READING = (
    "gt - base is the sum of gt - mis (correct targets), mis - coin (matching wrong targets, against random reward) "
    "and coin - base (random-reward training). These are differences between conditions, not shares of the gain or "
    "its mechanisms."
)


def section(findings: Findings) -> Section | None:
    blocks: list[Block] = []
    data = {}
    for regime, curves in findings.curves.items():
        steps: dict[Pair, list[Contrast]] = {}
        for contrast in curves.contrasts:
            steps.setdefault((contrast.a, contrast.b), []).append(contrast)
        if len(steps) < 2:
            continue
        caption = f"Differences in pass@k with 95% intervals; the grey band is the margin. Regime: {regime}."
        blocks.append(Figure(f"attribution-{regime}", caption, partial(_draw, findings, curves, steps), (9.0, 3.3)))
        columns: Columns = {"k": [str(k) for k in curves.k]}
        columns |= {wording.title(by_k[0]): list(map(wording.difference_cell, by_k)) for by_k in steps.values()}
        blocks.append(regime_table("attribution", "Differences in points, with 95% intervals.", curves, columns))
        fields = "a", "b", "metric", "difference", "low", "high", "scope", "smallest_margin"
        data[regime] = [{name: getattr(contrast, name) for name in fields} for contrast in curves.contrasts]
    return Section("Attribution", [Paragraph(READING), *blocks], {"attribution": data}) if blocks else None


def _draw(
    findings: Findings, curves: Comparison, steps: dict[Pair, list[Contrast]], figure: matplotlib.figure.Figure
) -> None:
    for axes, (pair, by_k) in zip(panels(figure, len(steps), 4, sharey=True), steps.items(), strict=True):
        value, low, high = in_percent([(c.difference, c.low, c.high) for c in by_k])
        colour = INK if pair == ("gt", "base") else findings.colours[pair[0]]
        axes.axhspan(-100 * curves.margin, 100 * curves.margin, color=RULE, linewidth=0)
        axes.axhline(0, color=MUTED, linewidth=0.8)
        axes.vlines(curves.k, low, high, color=colour, linewidth=2.5, alpha=0.4)
        axes.plot(curves.k, value, color=colour, marker="o")
        axes.set_title(f"{wording.title(by_k[0])}\n{ATTRIBUTION[pair]}")
        k_axis(axes, curves.k)
        axes.margins(x=0.1)
    figure.axes[0].set_ylabel("difference in pass@k (points)")
