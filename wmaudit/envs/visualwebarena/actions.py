"""The action grammar. It reads a command as the runtime does, and a test holds the two equal."""

import re
from typing import NamedTuple

MAX_CHARACTERS = 10_000

COMMANDS = {
    "click [id]": "click the element that carries this mark",
    "type [id] [text]": "click the element, type the text and press Enter; add [0] at the end to leave Enter out",
    "hover [id]": "rest the pointer on the element",
    "press [keys]": "press a key or a combination, such as Control+a",
    "scroll [down]": "move one screen down the page; [up] moves back",
    "new_tab": "open an empty tab and switch to it",
    "tab_focus [index]": "switch to a tab; the first is 0",
    "close_tab": "close the current tab",
    "goto [url]": "load an address in the current tab",
    "go_back": "return to the previous page",
    "go_forward": "undo go_back",
    "stop [answer]": "end the task, with the answer if it asks for one",
}

# The runtime also knows `clear` and `upload`, which the protocol does not offer.
_ARGUMENTS = {
    "click": r"\[(\d+)\]",
    "type": r"\[(\d+)\] ?\[(.+)\] ?\[(\d+)\]",
    "hover": r"\[(\d+)\]",
    "press": r"\[(.+)\]",
    "scroll": r"\[?(up|down)",
    "new_tab": "",
    "tab_focus": r"\[(\d{1,9})\]",
    "close_tab": "",
    "goto": r"\[(.+)\]",
    "go_back": "",
    "go_forward": "",
    "stop": r"(?:\[(.+)\])?",
}


class Action(NamedTuple):
    verb: str
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join([self.verb, *(f"[{argument}]" for argument in self.arguments)])


def parse(text: str) -> Action | None:
    text = text.strip().strip("`").strip()
    if not 0 < len(text) <= MAX_CHARACTERS:
        return None
    verb = text.partition("[")[0].strip() if "[" in text else text.split()[0]
    if verb not in _ARGUMENTS:
        return None
    if verb == "type" and not text.endswith(("[0]", "[1]")):
        text += " [1]"
    match = re.match(f"{verb} ?{_ARGUMENTS[verb]}", text)
    return Action(verb, match.groups("")) if match else None
