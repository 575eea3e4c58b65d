"""`wmaudit demo`."""

from typing import Annotated

import typer


def demo(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or a published episodes dataset.")],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Anyone who can reach it can use the demo.")
    ] = "127.0.0.1",
    port: Annotated[int | None, typer.Option(metavar="N", min=1, max=65535, help="[default: 7860 or the next]")] = None,
) -> None:
    """Explore a run in the browser: verdicts, episodes side by side, live rollouts, and a game to play."""
    from wmaudit.demo.server import serve

    serve(run, host, port)
