"""Our configs and our grammar against the benchmark's own evaluators and parser."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.web.sites import Site
from wmaudit import load_env
from wmaudit.envs.visualwebarena.actions import COMMANDS, parse
from wmaudit.envs.visualwebarena.game import runtime_config

TEXTS = [
    *["click [3]", " click[3] now", "click 3", "click [a]", "Click [3]", "please click [3]", "hover [12]", "", "[1]"],
    *["type [3] [a b]", "type [3] [a] [0]", "type [3][a][1]", "type [3] [a] [2]", "type [3] [1]", "type [3] [[a]]"],
    *["type [3] []", "type [3] a", "press [ctrl+a]", "press []", "scroll down", "scroll [up]", "scroll [left]"],
    *["scroll [direction=down]", "new_tab", "new_tab [1]", "tab_focus [1]", "tab_focus", "close_tab", "go_back now"],
    *["go_forward", "goto [http://a.test/?b=[1]]", "goto", "stop", "stop []", "stop [a [b] c]", "stop 5"],
    *["stop [a\nb]", "stop  [a]", "stop [a] and more"],
]
FUZZY = {"intent": "Colour?", "eval": {"eval_types": ["string_match"], "reference_answers": {"fuzzy_match": ["red"]}}}


def reference_answer(rules):
    phrases = [*rules.get("must_include", []), *rules.get("one_of", [])[:1]]
    return rules.get("exact_match") or " ".join(phrase.split(" |OR| ")[0] for phrase in phrases)


@pytest.fixture(scope="module")
def results(web_runtime, tmp_path_factory):
    # These addresses are only compared, never visited.
    env = load_env("visualwebarena", shopping="http://a.test:1", reddit="http://a.test:2", classifieds="http://a.test")
    answers = {"fuzzy right": (FUZZY, "crimson", ""), "fuzzy wrong": (FUZZY, "teal", "")}
    for task_id in env.tasks("test"):
        config = runtime_config(env.task(task_id), env.sites)
        scoring, start = config["eval"], config["start_url"].split(" |AND| ")[0]
        url = scoring["reference_url"].split(" |OR| ")[0] if "url_match" in scoring["eval_types"] else start
        # The agent knows only the public names.
        text = env.sites.local(env.sites.public(reference_answer(scoring.get("reference_answers", {}))))
        answers |= {f"reference {task_id}": (config, text, url), f"empty {task_id}": (config, "", start)}

    def verdict(request):
        text = "correct" if "crimson" in request.body else "incorrect"
        return 200, {}, json.dumps({"choices": [{"message": {"content": text}}]})

    scratch = tmp_path_factory.mktemp("benchmark")
    with Site().serving() as judge:
        judge.pages["/v1/chat/completions"] = verdict
        commands = [*TEXTS, *(str(action) for action in map(parse, TEXTS) if action)]
        job = {"answers": answers, "commands": commands, "judge": [f"{judge.url}/v1", "my-judge", "key"]}
        (scratch / "job.json").write_text(json.dumps(job))
        command = [web_runtime.python(), "-I", Path(__file__).with_name("in_runtime.py"), web_runtime.WORKER, scratch]
        subprocess.run(command, env=web_runtime.variables(env.sites.urls), check=True)
    return SimpleNamespace(**json.loads((scratch / "results.json").read_text()), judged=judge.requests)


@pytest.mark.parametrize(("kind", "score"), [("reference", 1), ("empty", 0)])
def test_all_201_tasks_score_1_on_the_reference_and_0_on_nothing(results, kind, score):
    scores = {name: value for name, value in results.scores.items() if name.startswith(kind)}
    assert len(scores) == 201
    assert [name for name, value in scores.items() if value != score] == []


def test_only_fuzzy_matches_ask_the_users_judge(results):
    assert (results.scores["fuzzy right"], results.scores["fuzzy wrong"]) == (1, 0)
    asked = [(json.loads(request.body)["model"], request.headers["Authorization"]) for request in results.judged]
    assert asked == [("my-judge", "Bearer key")] * 2


def test_commands_mean_what_they_mean_to_the_runtime(results):
    ours = {text: parse(text) and results.actions[str(parse(text))] for text in TEXTS}
    assert ours == {text: results.actions[text] for text in TEXTS}
    assert {action.verb for action in map(parse, TEXTS) if action} == {form.split()[0] for form in COMMANDS}


def test_backticks_are_stripped_and_the_runtimes_other_actions_are_not_offered():
    assert parse("```click [3]```") == parse("click [3]")
    assert [parse(text) for text in ("clear [3]", "upload [3] type [3] [a.txt]", f"stop [{'a' * 10_000}]")] == [
        None
    ] * 3
