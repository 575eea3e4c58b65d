"""The one parser of model replies. It runs in linear time on any text."""

import re

PREDICTION_OPEN, PREDICTION_CLOSE = "<next_state>", "</next_state>"
ACTION_OPEN, ACTION_CLOSE = "<action>", "</action>"

_ACTION_TAG = re.compile(r"<(/?)action>", re.IGNORECASE)
_WEB_TAGS = [re.compile(tag, re.IGNORECASE) for tag in ("<think>", "</think>", "<operation>", "</operation>")]
_ACTION_LINE = re.compile(r"^[ \t*]*+action\b[ \t*:]*+(.*)$", re.IGNORECASE | re.MULTILINE)


def prediction_span(reply: str) -> tuple[int, int] | None:
    """The characters after the first opening tag, up to its closing tag or, if it has none, the end."""
    start = reply.find(PREDICTION_OPEN)
    if start < 0:
        return None
    start += len(PREDICTION_OPEN)
    end = reply.find(PREDICTION_CLOSE, start)
    return start, len(reply) if end < 0 else end


def parse_prediction(reply: str) -> str | None:
    """The stripped text of the first pair of tags; None if it is missing, unclosed or empty."""
    span = prediction_span(reply)
    if span is None or span[1] == len(reply):
        return None
    return reply[slice(*span)].strip() or None


def parse_action(reply: str) -> str | None:
    """The stripped text of the last pair of tags in any case or, with no pair, of the first `Action:` line."""
    action = _last_action(reply)
    if action is None and (line := _ACTION_LINE.search(reply)):
        action = line[1].strip().strip("*")
    return (action or "").strip() or None


def parse_web_reply(reply: str) -> tuple[str, str | None]:
    """The operation, on one line, and the action without backticks around it.

    There is no action unless the reply has closed think, operation and action tags, in that order.
    """
    tags, position = [], 0
    for pattern in _WEB_TAGS:
        if not (tag := pattern.search(reply, position)):
            return "", None
        tags.append(tag)
        position = tag.end()
    operation = " ".join(reply[tags[-2].end() : tags[-1].start()].split())
    return operation, (_last_action(reply[position:]) or "").strip().strip("`").strip() or None


def _last_action(reply: str) -> str | None:
    action = start = None
    for tag in _ACTION_TAG.finditer(reply):
        if not tag[1]:
            start = tag.end()
        elif start is not None:
            action, start = reply[start : tag.start()], None
    return action
