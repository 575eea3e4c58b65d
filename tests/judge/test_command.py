import json
import os

import pytest

from tests.scripted import chat_server
from wmaudit.errors import UserError
from wmaudit.judge.reader import read_cases
from wmaudit.records import Prediction

ROW = {"task": "t", "current_obs": "o", "action": "close safe 1", "target_next_state": "You close the safe 1."}
PREDICTIONS = ["The safe 1 is shut.", "Nothing happens.", None, "Who can say?"]
LINES = [json.dumps(ROW | {"pred_next_state": text}) for text in PREDICTIONS]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "p.jsonl").write_text("\n".join(LINES))
    return tmp_path / "p.jsonl"


def test_rules(cli, file):
    assert json.loads(cli("judge", file, "--env", "alfworld", "--judge", "rules", "--json").stdout) == {
        "accuracy": 0.25,
        "accuracy_upper": 0.5,
        "unjudged": 0.25,
        "verdicts": ["correct", "incorrect", "incorrect", "unjudged"],
    }


def test_a_served_judge(cli, file, tmp_path):
    with chat_server(lambda _: "**VERDICT: CORRECT**") as (url, _):
        arguments = "--env", "scienceworld", "--judge", "m", "--server", url
        result = cli("judge", file, *arguments, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    assert result.stdout == "accuracy 75.0% (3 correct, 1 incorrect, 0 unjudged)\n"


def test_our_records_and_a_file_saved_on_windows_read_alike(file):
    clean = read_cases(file)
    file.write_bytes(("\ufeff" + "\r\n\r\n".join(LINES).replace('"action"', '"Action"')).encode())
    assert read_cases(file) == clean
    ids = {"transition_id": "1", "task_id": "1", "split": "", "cluster": "", "reply": ""}
    file.write_text("\n".join(Prediction(**ids, goal=case.task, **case._asdict()).model_dump_json() for case in clean))
    assert read_cases(file) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row"),
        (json.dumps(ROW | {"guess": "x"}), "no row with pred_next_state"),
        (f"{LINES[0]}\n{LINES[1][:-9]}", "line 2: not a JSON object"),
        (f"[{LINES[0]}]", "one object per line"),
        (json.dumps(ROW | {"pred_next_state": 3}), "pred_next_state is wrong"),
        (json.dumps(ROW | {"pred_next_state": "x" * 100_001}), "at most 100000"),
        (json.dumps(ROW | {"target_next_state": " "}), "target_next_state is empty"),
        ('{"task": "t"}', "current_obs is wrong .field required"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_their_cause(file, text, cause):
    file.write_text(text)
    with pytest.raises(UserError, match=cause):
        read_cases(file)
