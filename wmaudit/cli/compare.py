"""`wmaudit compare`."""

import json
from typing import Annotated

import typer

from wmaudit.errors import UserError


def compare(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Result files, rollout folders, run folders.")],
    k: Annotated[str | None, typer.Option("--k", metavar="1,8,64", help="Default: 1 and the largest possible.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="NAME", help="Default: base; without one, all pairs.")] = None,
    margin: Annotated[float | None, typer.Option(help="The largest difference that is none. Default: 0.02.")] = None,
    primary: Annotated[str | None, typer.Option(metavar="A,B[,K]", help="The contrast chosen in advance.")] = None,
    regime: Annotated[str | None, typer.Option(metavar="NAME", help="Which to read, if there are several.")] = None,
    intersect: Annotated[
        bool, typer.Option("--intersect", help="Use only the tasks that all conditions have.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")] = False,
) -> None:
    """Give verdicts on results with one row per episode. For a run folder, its recipe supplies the defaults."""
    from wmaudit.report.render import terminal
    from wmaudit.report.tables import comparison_blocks
    from wmaudit.results import api

    ks = None if k is None else _numbers(k.replace(",", " ").split(), "--k")
    sides = [part.strip() for part in primary.split(",")] if primary else []
    chosen = (*sides[:2], *_numbers(sides[2:], "--primary")) or None
    comparison = api.compare(paths, ks, baseline, margin, primary=chosen, regime=regime, intersect=intersect)  # type: ignore[arg-type]
    print(json.dumps(comparison.to_dict(), indent=1) if as_json else terminal.render(comparison_blocks(comparison)))


def _numbers(texts: list[str], option: str) -> list[int]:
    try:
        return [int(text) for text in texts]
    except ValueError as error:
        raise UserError(f"{option} has {','.join(texts)!r} for k; give whole numbers, such as 1 or 8") from error
