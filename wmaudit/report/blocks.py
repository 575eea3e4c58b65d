"""What a report is made of, free of any format. All text is plain: each renderer escapes it for its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Literal["plain", "lead", "caveat"] = "plain"


@dataclass(frozen=True)
class Verbatim:
    """Text whose line breaks matter, folded away under its title in HTML."""

    title: str
    text: str


@dataclass(frozen=True)
class Cell:
    """A table cell that is more than a string."""

    text: str
    detail: str = ""
    """Follows the text in a quieter style: an interval, say."""
    colour: str = ""
    """A condition's colour, shown as a dot before the text."""
    badge: bool = False
    """The text is a verdict."""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


@dataclass(frozen=True)
class Table:
    name: str
    """Unique in the report; the table is also written to `tables/<name>.tex`."""
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    prose: bool = False
    """Cells hold running text, which wraps and keeps its line breaks."""


@dataclass(frozen=True)
class Figure:
    name: str
    """Unique in the report; the figure is written to `figures/<name>.png` and `.pdf`."""
    caption: str
    draw: Callable[["matplotlib.figure.Figure"], None]
    """Fills an empty figure, under the report's style."""
    size: tuple[float, float] = (9.0, 3.6)
    """In inches."""


Block = Paragraph | Verbatim | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    data: dict[str, Any] = field(default_factory=dict)
    """Merged into the top level of `report.json`."""
    in_summary: bool = False
    """Its paragraphs and tables are also printed in the terminal."""
