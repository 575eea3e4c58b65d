"""Judge predictions with the judge that the settings name."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from wmaudit.judge.asking import ask
from wmaudit.judge.judging import decide
from wmaudit.judge.rubric import MAX_TOKENS, Case
from wmaudit.judge.settings import JudgeSettings
from wmaudit.models.interface import ModelRef
from wmaudit.records import Judgement, Prediction


def judge_cases(cases: Sequence[Case], settings: JudgeSettings, env_name: str, cache: Path) -> list[Judgement | None]:
    """A verdict for each case. None marks a failed call: it counts as `unjudged`, and judging again retries it."""
    settings.check(env_name)
    ref = ModelRef(settings.model, settings.revision)
    ask_judge = partial(ask, ref=ref, serving=settings.serving, max_tokens=MAX_TOKENS, cache=cache, label="judging")
    return decide(cases, settings.model, ask_judge)


def judge_predictions(
    predictions: Sequence[Prediction], settings: JudgeSettings, env_name: str, cache: Path
) -> list[Judgement | None]:
    cases = [Case(row.goal, row.observation, row.action, row.target, row.prediction) for row in predictions]
    return judge_cases(cases, settings, env_name, cache)
