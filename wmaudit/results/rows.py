"""Rows as people write them, turned into integer columns. Each distinct value is cleaned once."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wmaudit.errors import UserError
from wmaudit.results.files import known_columns
from wmaudit.results.sources import Source

LABELS = ("regime", "condition", "seed", "task_id", "sample", "cluster", "split", "task_type")
BLANK = 0
"""The code of an empty label."""

# Spreadsheets save TRUE and FALSE in their own language.
_YES = {"1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"}
_NO = {"0", "false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"}
_NOTHING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "\\n", "[]", "{}"}
_WON, _LOST, _EMPTY, _UNREADABLE = range(4)
ALFWORLD_GAME = re.compile(r"(?:^|/)(?P<id>(train|valid_\w+)/(?P<folder>[^/]+)/trial_[^/]+)(/game\.tw-pddl)?$")


@dataclass(frozen=True)
class Rows:
    codes: dict[str, np.ndarray]
    """For each of `LABELS`, an index into its `names`."""
    names: dict[str, list[str]]
    won: np.ndarray
    errored: np.ndarray

    def where(self, keep: np.ndarray) -> "Rows":
        codes = {label: column[keep] for label, column in self.codes.items()}
        return Rows(codes, self.names, self.won[keep], self.errored[keep])

    def name(self, label: str, row: int) -> str:
        return self.names[label][self.codes[label][row]]


def clean_rows(sources: Sequence[Source]) -> Rows:
    vocabularies: dict[str, dict[str, int]] = {label: {"": BLANK} for label in LABELS}
    parts = [_clean(source, vocabularies) for source in sources]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]} if parts[1:] else parts[0]
    names = {label: list(vocabulary) for label, vocabulary in vocabularies.items()}
    return Rows({label: joined[label] for label in LABELS}, names, joined["won"], joined["errored"])


def _clean(source: Source, vocabularies: dict[str, dict[str, int]]) -> dict[str, np.ndarray]:
    if source.rows.index.empty:
        raise UserError(f"{source.name} holds no episodes; give results with one row for each episode")
    columns = known_columns(source.rows, source.name)
    if "trial" in columns:
        columns.setdefault("sample", columns["trial"])

    def read(name: str, convert: Callable[[str], int]) -> np.ndarray:
        return _convert(columns[name], convert) if name in columns else np.zeros(len(source.rows), np.int32)

    def code(label: str, text: str) -> int:
        return vocabularies[label].setdefault(text, len(vocabularies[label]))

    def read_label(label: str) -> np.ndarray:
        return read(label, lambda text: code(label, _CLEANERS.get(label, _optional)(text)))

    def refuse(wrong: np.ndarray, name: str, fix: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            text = _text(columns[name].iloc[row])
            found = repr(text[:60]) if text else "empty"
            raise UserError(f"{source.name}, row {source.rows.index[row]}: {name} is {found}; {fix}")

    part = {label: read_label(label) for label in LABELS}
    outcome = read("success", _outcome)
    errored = (read("error", _is_error) | read("done_reason", _ended_in_error)).astype(bool)
    filled = errored | (outcome != _EMPTY) | (part["task_id"] != BLANK) | (part["condition"] != BLANK)
    if not filled.any():
        raise UserError(f"{source.name} has only empty rows; give results with one row for each episode")

    refuse(filled & (part["task_id"] == BLANK), "task_id", "fill it in, or remove the row")
    refuse(filled & ~errored & (outcome >= _EMPTY), "success", "write 1 or 0, true or false, or yes or no")
    if part["condition"].any():
        refuse(filled & (part["condition"] == BLANK), "condition", "name it in every row")
    else:
        part["condition"][:] = code("condition", source.condition)

    # Numbering within each source makes a file that is given twice show up as duplicates.
    if (unnumbered := filled & (part["sample"] == BLANK)).any():
        keys = pd.DataFrame({label: part[label][unnumbered] for label in ("regime", "condition", "seed", "task_id")})
        position = keys.groupby(list(keys), sort=False).cumcount()
        part["sample"][unnumbered] = _convert(position, lambda text: code("sample", text))

    part |= {"won": (outcome == _WON) & ~errored, "errored": errored}
    return part if filled.all() else {key: column[filled] for key, column in part.items()}


def _convert(column: pd.Series, convert: Callable[[str], int]) -> np.ndarray:
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # lists or objects in the cells
        codes, values = pd.factorize(column.map(_text))
    # A missing value has the code -1.
    return np.array([*(convert(_text(value)) for value in values.tolist()), convert("")], np.int32).take(codes)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if pd.isna(value) is True else unicodedata.normalize("NFC", str(value)).strip()


def _optional(text: str) -> str:
    return "" if text.lower() in _NOTHING else text


def _number(text: str) -> str:
    """`3`, `03`, `3.0` and `3,00` are one number."""
    whole = re.fullmatch(r"\+?(\d{1,30})(,0{1,2}|\.0*)?", text)
    return str(int(whole[1])) if whole else _optional(text)


def _task_id(text: str) -> str:
    """A path to an ALFWorld game becomes our id for it, which is the same on every machine."""
    game = ALFWORLD_GAME.search(text) if text.endswith("/game.tw-pddl") else None
    return game["id"] if game else text


def _outcome(text: str) -> int:
    word = _number(text).lower()
    return _WON if word in _YES else _LOST if word in _NO else _UNREADABLE if text else _EMPTY


def _is_error(text: str) -> bool:
    word = _number(text).lower()
    return bool(word) and word not in _NO


def _ended_in_error(text: str) -> bool:
    return text.lower() == "error" or text.lower().startswith("model_error")


_CLEANERS: dict[str, Callable[[str], str]] = {
    "regime": lambda text: _optional(text).lower(),
    "condition": str,
    "seed": _number,
    "task_id": _task_id,
    "sample": _number,
}
