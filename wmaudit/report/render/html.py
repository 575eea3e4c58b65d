"""One page that needs nothing beside it: its style and figures are inside, and it has no scripts."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from wmaudit import __version__
from wmaudit.report.blocks import Section


def render(title: str, sections: Sequence[Section], files: Mapping[str, bytes]) -> str:
    """`files` holds each figure's PNG."""
    environment = Environment(
        loader=PackageLoader("wmaudit.report.render", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=title,
        sections=sections,
        version=__version__,
        kind=lambda block: type(block).__name__,
        png=lambda name: b64encode(files[f"figures/{name}.png"]).decode(),
    )
