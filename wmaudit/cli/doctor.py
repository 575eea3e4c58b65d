"""`wmaudit doctor`: what this machine has, and what each missing thing is needed for."""

import os
import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

# An extra, the distribution that shows it is installed, and what it is for.
_EXTRAS = [
    ("vllm", "vllm", "fast generation on a GPU"),
    ("scienceworld", "scienceworld", "ScienceWorld"),
    ("demo", "gradio", "wmaudit demo"),
    ("slurm", "submitit", "jobs.slurm"),
    ("alfworld", "alfworld", "the official ALFWorld engine (ours needs nothing)"),
]

Finding = tuple[str, bool, str]


def doctor() -> None:
    """Check GPUs, extras, Java, data, tokens and the web sites. Nothing is installed, and no secret is shown."""
    from wmaudit.envs.visualwebarena.diagnosis import diagnose

    for subject, present, detail in chain(_hardware(), _software(), _data_and_tokens(), diagnose()):
        print(f"{'ok' if present else 'missing':8}{subject:20}{detail}")


def _hardware() -> Iterator[Finding]:
    import torch

    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    found = ", ".join(f"{card.name} ({card.total_memory / 1e9:.0f} GB)" for card in cards)
    yield "GPUs", bool(cards), found or f"torch {torch.__version__} sees none; the small recipes need none"
    free_gb = shutil.disk_usage(Path.cwd()).free / 1e9
    yield "disk", free_gb > 1, f"{free_gb:.0f} GB free here; --dry-run says what a recipe needs"


def _software() -> Iterator[Finding]:
    from wmaudit.pipeline.manifest import installed_version

    for extra, distribution, purpose in _EXTRAS:
        found = installed_version(distribution)
        detail = f"{distribution} {found}" if found else f"for {purpose}: pip install '.[{extra}]'"
        yield f"extra {extra}", bool(found), detail
    for subject, program, purpose in ("Java", "java", "ScienceWorld"), ("Slurm", "sbatch", "jobs.slurm"):
        path = shutil.which(program)
        yield subject, bool(path), path or f"{purpose} needs {program} on the PATH"


def _data_and_tokens() -> Iterator[Finding]:
    from huggingface_hub import get_token

    from wmaudit.envs.alfworld.download import cache_folder
    from wmaudit.models.settings import KEY_VARIABLE

    folder = Path(os.environ.get("ALFWORLD_DATA") or cache_folder()).expanduser()
    has_games = next(folder.rglob("game.tw-pddl"), None) is not None
    remedy = "correct $ALFWORLD_DATA" if os.environ.get("ALFWORLD_DATA") else "they are downloaded on first use"
    yield "ALFWorld games", has_games, str(folder) if has_games else f"none in {folder}; {remedy}"
    yield "Hub token", bool(get_token()), "for publish --hub and private repositories (hf auth login)"
    yield "server key", bool(os.environ.get(KEY_VARIABLE)), f"${KEY_VARIABLE}, for a server that asks for one"
