"""From cases to verdicts, for every judge. Self-contained with its siblings, because the metric ships it."""

from collections.abc import Callable, Sequence
from typing import Literal

from .rubric import Case, evident_verdict, judge_prompt, parse_verdict
from .rules import judge_by_rules

_Verdict = Literal["correct", "incorrect", "unjudged"]


def decide(
    cases: Sequence[Case], judge: str, ask: Callable[[list[str]], Sequence[str | None]]
) -> list[_Verdict | None]:
    """A verdict for each case. `ask` gives a language model's replies; its None, a failed call, is passed on."""
    verdicts: list[_Verdict | None] = [evident_verdict(case) for case in cases]
    if judge == "exact":
        return [verdict or "incorrect" for verdict in verdicts]
    undecided = list(dict.fromkeys(case for case, verdict in zip(cases, verdicts, strict=True) if verdict is None))
    found: list[_Verdict | None] = []
    if judge == "rules":
        found += (judge_by_rules(c.observation, c.action, c.target, c.prediction or "") for c in undecided)
    elif undecided:
        found += (None if reply is None else parse_verdict(reply) for reply in ask(list(map(judge_prompt, undecided))))
    decided = dict(zip(undecided, found, strict=True))
    return [verdict or decided[case] for case, verdict in zip(cases, verdicts, strict=True)]
