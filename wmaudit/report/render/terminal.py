"""Plain text: paragraphs and tables, never cut to the terminal's width."""

import re
import textwrap
from collections.abc import Iterable

from wmaudit.report.blocks import Block, Paragraph, Table

WIDTH = 110


def render(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Paragraph):
            parts.append(_wrap(f"Note: {block.text}" if block.style == "caveat" else block.text))
        elif isinstance(block, Table):
            parts.append(_table(block))
    return "\n\n".join(parts)


def _table(table: Table) -> str:
    rows = [[_printable(str(cell)) for cell in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([_wrap(table.caption), *lines])


def _wrap(text: str) -> str:
    return textwrap.fill(_printable(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def _printable(text: str) -> str:
    """Control characters in a name must not reach the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
