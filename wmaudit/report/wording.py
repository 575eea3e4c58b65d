"""Numbers and verdicts in words. Rates are shown in percent, and differences in percentage points."""

from collections.abc import Sequence

from wmaudit.report.blocks import Cell
from wmaudit.results.verdicts import Contrast, Rate
from wmaudit.stats.estimate import ALPHA

UNDEFINED = "n/a"


def percent(rate: float | None) -> str:
    return UNDEFINED if rate is None else f"{100 * rate:.1f}"


def points(difference: float | None) -> str:
    return UNDEFINED if difference is None else f"{100 * difference:+z.1f}"


def p_value(p: float | None) -> str:
    return UNDEFINED if p is None else "<0.0001" if p < 1e-4 else f"{p:.4f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(low: float | None, high: float | None) -> str:
    """Of a difference."""
    return "" if low is None else f"[{points(low)}, {points(high)}]"


def rate_cell(rate: Rate) -> Cell:
    return Cell(percent(rate.value), "" if rate.low is None else f"[{percent(rate.low)}, {percent(rate.high)}]")


def difference_cell(contrast: Contrast) -> Cell:
    return Cell(points(contrast.difference), span(contrast.low, contrast.high))


def verdict_cell(contrast: Contrast) -> Cell:
    text = "withheld" if contrast.withheld else contrast.verdict
    return Cell(text, "(primary)" if contrast.primary else "", badge=True)


def title(contrast: Contrast) -> str:
    return f"{contrast.a} - {contrast.b}"


def what_would_settle(contrast: Contrast) -> str:
    options = [
        " and ".join(counted(count, f"more {unit[:-1]}") for unit, count in option.items() if count)
        for option in contrast.would_settle
    ]
    return " or ".join(options)


def sentence(contrasts: Sequence[Contrast], margin: float) -> str:
    """The verdicts on contrasts in one metric."""
    claims = "; ".join(f"{_claim(contrast, margin)} ({_measured(contrast)})" for contrast in contrasts)
    return f"In {contrasts[0].metric.replace('accuracy', 'prediction accuracy')}, {claims}."


def _claim(contrast: Contrast, margin: float) -> str:
    a, b = contrast.a, contrast.b
    if contrast.withheld:
        return f"{a} against {b} gets no verdict"
    if contrast.verdict == "inconclusive" and contrast.p is not None and contrast.p < ALPHA:
        return f"{a} against {b} is inconclusive once the number of contrasts is allowed for"
    return {
        "better": f"{a} beats {b}",
        "worse": f"{a} falls short of {b}",
        "equivalent": f"{a} and {b} are within {100 * margin:g} points of each other",
        "inconclusive": f"{a} against {b} is inconclusive",
    }[contrast.verdict]


def _measured(contrast: Contrast) -> str:
    if contrast.difference is None:
        return f"between {points(contrast.bounds[0])} and {points(contrast.bounds[1])} points"
    return f"{points(contrast.difference)} points, 95% interval {points(contrast.low)} to {points(contrast.high)}"
