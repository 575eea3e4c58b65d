"""Lay out a Space so that it runs without wmaudit installed, from the one copy of each module in the package."""

import re
import shutil
from importlib.metadata import requires
from pathlib import Path

from wmaudit.errors import unknown_name

PACKAGE = Path(__file__).parents[1]
SELF_CONTAINED = ("stats", "judge")
"""The subpackages whose modules a metric may import as siblings."""
_CLUTTER = ("__pycache__", "*.lock", ".*")
_NOT_IN_THE_DEMO = ("cli", "pipeline", "recipes", "spaces", "hub_cards", "__main__.py")
_LIBRARIES_NOT_IN_THE_DEMO = ("accelerate", "datasets", "evaluate", "peft", "sentence-transformers", "tomlkit", "trl")


def shipped(name: str) -> Path:
    """A folder that is inside the package in a wheel, and beside it in a checkout."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name


def stage_space(name: str, folder: Path) -> None:
    """Copy `spaces/<name>/` into `folder`, with the package modules that `<name>.py` imports as `.module`."""
    available = [path.name for path in shipped("spaces").iterdir() if path.is_dir()]
    if name not in available:
        raise unknown_name("Space", name, available)
    source = shipped("spaces") / name
    _copy(source, folder)
    script = source / f"{name}.py"
    siblings = re.findall(r"^from \.(\w+) import", script.read_text("utf-8"), re.MULTILINE) if script.exists() else []
    for file in (f"{sibling}.py" for sibling in siblings):
        if not (source / file).exists():
            (module,) = (path for part in SELF_CONTAINED if (path := PACKAGE / part / file).exists())
            shutil.copyfile(module, folder / file)


def stage_demo(folder: Path, episodes: str, environment: str) -> None:
    """The app, a copy of the package, and the package's own requirements for what the demo does."""
    stage_space("demo", folder)
    _copy(PACKAGE, folder / PACKAGE.name, *_NOT_IN_THE_DEMO)
    (folder / "episodes.txt").write_text(f"{episodes}\n", encoding="utf-8")
    extras = ["demo"]
    if environment == "scienceworld":
        extras.append("scienceworld")
        (folder / "packages.txt").write_text("default-jre-headless\n", encoding="utf-8")
    lines = []
    for requirement in requires("wmaudit") or []:
        library, _, marker = requirement.partition(";")
        wanted = not marker or any(f"'{extra}'" in marker.replace('"', "'") for extra in extras)
        if wanted and re.split(r"[^\w-]", library)[0] not in _LIBRARIES_NOT_IN_THE_DEMO:
            lines.append(f"{library.strip()}\n")
    (folder / "requirements.txt").write_text("".join(sorted(lines)), encoding="utf-8")


def _copy(source: Path, folder: Path, *without: str) -> None:
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*_CLUTTER, *without))
