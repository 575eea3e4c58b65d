"""Judge predictions with the judge that the settings name."""

from collections.abc import Sequence
from pathlib import Path

from wmaudit.judge.asking import ask
from wmaudit.judge.rubric import MAX_TOKENS, Case, evident_verdict, judge_prompt, parse_verdict
from wmaudit.judge.rules import judge_by_rules
from wmaudit.judge.settings import JudgeSettings
from wmaudit.models.interface import ModelRef
from wmaudit.records import Judgement, Prediction


def judge_cases(cases: Sequence[Case], settings: JudgeSettings, env_name: str, cache: Path) -> list[Judgement | None]:
    """A verdict for each case. None marks a failed call: it counts as `unjudged`, and judging again retries it."""
    settings.check(env_name)
    verdicts: list[Judgement | None] = [evident_verdict(case) for case in cases]
    open_cases = {index: case for index, case in enumerate(cases) if verdicts[index] is None}
    if settings.model == "exact":
        return [verdict or "incorrect" for verdict in verdicts]
    if settings.model == "rules":
        for index, case in open_cases.items():
            verdicts[index] = judge_by_rules(case.observation, case.action, case.target, case.prediction or "")
    elif open_cases:
        prompts = [judge_prompt(case) for case in open_cases.values()]
        ref = ModelRef(settings.model, settings.revision)
        replies = ask(prompts, ref, settings.serving, max_tokens=MAX_TOKENS, cache=cache, label="judging")
        for index, reply in zip(open_cases, replies, strict=True):
            verdicts[index] = None if reply is None else parse_verdict(reply)
    return verdicts


def judge_predictions(
    predictions: Sequence[Prediction], settings: JudgeSettings, env_name: str, cache: Path
) -> list[Judgement | None]:
    cases = [Case(row.goal, row.observation, row.action, row.target, row.prediction) for row in predictions]
    return judge_cases(cases, settings, env_name, cache)
