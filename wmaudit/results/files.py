"""Result files as tables. Each row's index is its line number (its row number in Parquet), for messages."""

import csv
import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pydantic_core import from_json

from wmaudit.errors import UserError

REQUIRED = ("task_id", "success")
OPTIONAL = ("condition", "seed", "sample", "trial", "cluster", "error", "done_reason", "regime", "split", "task_type")
MAX_BYTES = 4 << 30
HEADER_LINES = 1000


def read_table(path: Path) -> pd.DataFrame:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 30} GB; keep only the columns that compare reads")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is a workbook; save its sheet as CSV")
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    # Escaping bytes that do not decode keeps distinct names distinct.
    with path.open(encoding=encoding, errors="backslashreplace") as file:
        return _read_json(file, path) if suffix in (".jsonl", ".ndjson", ".json") else _read_delimited(file, path)


@cache
def column_name(label: object) -> str:
    """`Task ID`, `task-id` and `taskId` all name `task_id`."""
    squeezed = re.sub(r"[\W_]", "", str(label).lower())
    return next((name for name in REQUIRED + OPTIONAL if name.replace("_", "") == squeezed), "")


def known_columns(table: pd.DataFrame, source: object) -> dict[str, pd.Series]:
    """The columns that `compare` reads, under their standard names."""
    columns = {}
    for label, column in table.items():
        if name := column_name(label):
            if name in columns:
                raise UserError(f"{source} has two columns named {name}; remove or rename one")
            columns[name] = column
    if missing := [name for name in REQUIRED if name not in columns]:
        raise UserError(f"{source} has no column {missing[0]}; each row needs a task_id and a success")
    return columns


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        table = file.read([name for name in file.schema_arrow.names if column_name(name)])
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file; write it again, or give it its true suffix") from error
    return table.to_pandas(ignore_metadata=True).set_axis(range(1, len(table) + 1))


def _read_delimited(file: TextIO, path: Path) -> pd.DataFrame:
    header_line, separator = _find_header(file, path)
    try:
        table = pd.read_csv(
            file,
            sep=separator,
            header=None,
            dtype="category",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"fields in line (\d+)", str(error))
        cause = f"line {int(line[1]) + header_line - 1} has more fields than the header" if line else "a quote is open"
        raise UserError(f"{path}: {cause}; put values that hold {separator!r} between double quotes") from error
    table.index += header_line
    header = table.iloc[0]
    # Files that were joined end to end repeat their header.
    is_header = np.all([table[position] == label for position, label in header.items()], axis=0)
    return table[~is_header].set_axis(header, axis=1)


def _find_header(file: TextIO, path: Path) -> tuple[int, str]:
    """The header's line number and separator. The file is left at the start of that line."""
    for number in range(1, HEADER_LINES + 1):
        start = file.tell()
        line = file.readline(csv.field_size_limit())
        for separator in ",\t;":
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if set(REQUIRED) <= set(map(column_name, fields)):
                file.seek(start)
                return number, separator
    raise UserError(
        f"{path} has no header that names task_id and success; add one, separated by commas, tabs or semicolons "
        "(JSON Lines and Parquet need the suffix .jsonl or .parquet)"
    )


def _read_json(file: TextIO, path: Path) -> pd.DataFrame:
    is_array = file.read(4096).lstrip().startswith("[")
    file.seek(0)
    records: Iterable[tuple[int, Any]]
    if is_array:
        records = enumerate(_parse(file.read(), path, 1), 1)
    else:
        records = ((number, _parse(line, path, number)) for number, line in enumerate(file, 1) if line.strip())

    numbers: list[int] = []
    columns: dict[str, list[object]] = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{path}, row {number} is not a JSON object; write one object for each episode")
        for key, value in record.items():
            if name := column_name(key):
                column = columns.setdefault(name, [])
                if len(column) > len(numbers):
                    raise UserError(f"{path}, row {number} has two keys named {name}; remove or rename one")
                column += [None] * (len(numbers) - len(column))
                column.append(value)
        numbers.append(number)
    padded = {name: column + [None] * (len(numbers) - len(column)) for name, column in columns.items()}
    return pd.DataFrame(padded, index=numbers, dtype=object)


def _parse(text: str, path: Path, number: int) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise UserError(
            f"{path}, row {number} is not valid JSON; write each episode as one object on a line"
        ) from error
