import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wmaudit.prompts.tags import parse_action, parse_prediction, prediction_span

PIECES = ["<action>", "</action>", "<ACTION>", "</Action>", "<next_state>", "</next_state>", "a", "b c", " ", "\n", "<"]
replies = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("<think>try <action>look</action></think><ACTION> Go to desk 1 </Action>", "Go to desk 1"),
        ("give it in <action> tags: <action>look</action>", "look"),
        ("<action>look</action><action>unclosed", "look"),
        ("I will move.\n**Action:** go to desk 1\nAction: look", "go to desk 1"),
        ("action open drawer 2\r\n", "open drawer 2"),
        ("Actions are hard", None),
        ("<action> </action>\nAction: look", None),
        ("", None),
    ],
)
def test_actions(reply, action):
    assert parse_action(reply) == action


@pytest.mark.parametrize(
    ("reply", "prediction"),
    [
        ("<next_state> a </next_state><next_state>b</next_state>", "a"),
        ("</next_state><next_state>a\nb</next_state>", "a\nb"),
        ("<next_state>unclosed", None),
        ("<next_state> </next_state><next_state>b</next_state>", None),
        ("<NEXT_STATE>a</NEXT_STATE>", None),
    ],
)
def test_predictions(reply, prediction):
    assert parse_prediction(reply) == prediction


def test_an_unclosed_span_runs_to_the_end():
    assert prediction_span("ab<next_state>cd") == (14, 16)


@settings(derandomize=True, max_examples=300)
@given(replies)
def test_the_parser_agrees_with_plain_regular_expressions(reply):
    first = re.search(r"<next_state>(.*?)</next_state>", reply, re.S)
    assert parse_prediction(reply) == ((first and first[1].strip()) or None)
    pairs = re.findall(r"<action>((?:(?!</?action>).)*)</action>", reply, re.S | re.I)
    assert parse_action(reply) == ((pairs and pairs[-1].strip()) or None)
