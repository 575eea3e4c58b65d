"""The episodes dataset. It is itself a run folder, so whatever reads a run reads it too.

Its report is written afresh from the published records: it can hold nothing that they do not, and a stranger who
recomputes it gets the same figures.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from wmaudit.hub.privacy import Privacy, json_line
from wmaudit.hub.repo import Repo
from wmaudit.hub.tables import Config, features_of, write_images
from wmaudit.records import Arm, DataSummary, Episode, Manifest, Prediction, Regime
from wmaudit.report.build import write_report
from wmaudit.store.files import write_record, write_records
from wmaudit.store.images import IMAGES, ImageStore
from wmaudit.store.run import EPISODES, MANIFEST, PREDICTIONS, TRAINING_LOG, DataFolder, Run

ERROR = "infrastructure error"
"""In place of the message, which may quote an address, a path or a key."""
RESULTS, CONTRASTS = "results/rates.jsonl", "results/contrasts.jsonl"
_BOOKKEEPING = ("inputs.json", "done.json")


class _ArmColumns(BaseModel):
    condition: str
    seed: int | None


class _EpisodeColumns(_ArmColumns):
    regime: str


class Rate(BaseModel):
    regime: str | None
    """None for prediction accuracy."""
    condition: str
    seeds: int
    metric: str
    value: float | None
    low: float | None
    high: float | None


class Contrast(BaseModel):
    regime: str | None
    a: str
    b: str
    metric: str
    difference: float | None
    low: float | None
    high: float | None
    p: float | None
    p_holm: float | None
    primary: bool
    scope: str
    verdict: str
    withheld: str | None


def write_episodes(run: Run, repo: Repo, privacy: Privacy, summary: DataSummary | None) -> dict[str, Any]:
    """Returns the published report's `report.json`."""
    manifest = run.manifest
    conditions = {name: privacy.record(condition.model_dump()) for name, condition in manifest.conditions.items()}
    public = manifest.model_dump() | {
        "recipe": privacy.recipe,
        "caveats": list(map(privacy.prose, manifest.caveats)),
        "tasks": privacy.value(manifest.tasks),
        "conditions": conditions,
        "arms": [_write_arm(run, arm, repo, privacy) for arm in manifest.arms],
        "base": None,
        "data": "data" if summary else None,
        "analyses": _write_analyses(run, manifest.analyses, "analyses", repo, privacy),
        "images": IMAGES if manifest.visual else "",
    }
    if manifest.visual:
        episodes = (e for arm in manifest.arms for regime in arm.episodes for e in run.episodes(arm, regime))
        names = dict.fromkeys(name for episode in episodes for name in episode.images())
        write_images(ImageStore(run.path / manifest.images), list(names), repo)
    write_record(repo.path(MANIFEST), Manifest.model_validate(public))
    if summary:
        write_record(DataFolder(repo.folder / "data").summary_path, summary)
    write_report(Run(repo.folder))
    report = json.loads(repo.path("report/report.json").read_bytes())
    write_records(repo.path(RESULTS), rates(report))
    write_records(repo.path(CONTRASTS), contrasts(report))
    return report


def episode_configs(repo: Repo, visual: bool) -> dict[str, Config]:
    """The images are no config, because `datasets` would read them in the first config's format, as JSON."""
    kinds: dict[str, tuple[str, list[type[BaseModel]]]] = {
        "episodes": (f"episodes/*/{EPISODES}", [_EpisodeColumns, Episode]),
        "predictions": (f"predictions/*/{PREDICTIONS}", [_ArmColumns, Prediction]),
        "results": (RESULTS, [Rate]),
        "contrasts": (CONTRASTS, [Contrast]),
    }
    configs = {}
    for name, (pattern, columns) in kinds.items():
        if files := sorted(path for path in repo.folder.glob(pattern) if path.stat().st_size):
            names = [path.relative_to(repo.folder).as_posix() for path in files]
            configs[name] = Config(features_of(*columns, visual=visual), {"test": names})
    return configs


def rates(report: dict[str, Any]) -> Iterator[Rate]:
    for regime, result in report["results"].items():
        for name, found in result["conditions"].items():
            for k, rate in found["pass_at_k"].items():
                yield Rate(regime=regime, condition=name, seeds=found["seeds"], metric=f"pass@{k}", **rate)
    for name, found in report.get("accuracy", {}).get("conditions", {}).items():
        yield Rate(regime=None, condition=name, seeds=found["seeds"], metric="accuracy", **found["accuracy"])


def contrasts(report: dict[str, Any]) -> Iterator[Contrast]:
    for regime, result in (*report["results"].items(), (None, report.get("accuracy", {}))):
        yield from (Contrast(regime=regime, **contrast) for contrast in result.get("contrasts", []))


def _write_arm(run: Run, arm: Arm, repo: Repo, privacy: Privacy) -> Arm:
    public = Arm(condition=arm.condition, seed=arm.seed)
    columns = public.model_dump(include=set(_ArmColumns.model_fields))
    for regime in arm.episodes:
        folder = public.episodes[regime] = f"episodes/{arm.label}-{regime}"
        lines = map(privacy.line, _episode_lines(run, arm, regime))
        _write_lines(repo.path(f"{folder}/{EPISODES}"), columns | {"regime": regime}, lines)
    if arm.predictions:
        public.predictions = f"predictions/{arm.label}"
        lines = map(privacy.line, (json_line(row.model_dump()) for row in run.predictions(arm)))
        _write_lines(repo.path(f"{public.predictions}/{PREDICTIONS}"), columns, lines)
    if log := run.training_log(arm):
        public.training = f"training/{arm.label}"
        write_record(repo.path(f"{public.training}/{TRAINING_LOG}"), log)
    public.analyses = _write_analyses(run, arm.analyses, f"analyses/{arm.label}", repo, privacy)
    return public


def _episode_lines(run: Run, arm: Arm, regime: Regime) -> Iterator[bytes]:
    """Only this run's episodes, in order: a log also holds superseded attempts and earlier, larger evaluations."""
    with run.episode_log(arm, regime).open("rb") as log:
        for outcome, offset in run.outcomes(arm, regime):
            log.seek(offset)
            line = log.readline()
            yield json_line(json.loads(line) | {"error": ERROR}) if outcome.error else line


def _write_lines(path: Path, columns: dict[str, Any], lines: Iterator[bytes]) -> None:
    """Records with `columns` in front, which make rows of a table of them and which a reader of records ignores."""
    start = json_line(columns).removesuffix(b"}\n") + b","
    with path.open("wb") as file:
        file.writelines(start + line[1:] for line in lines)


def _write_analyses(run: Run, folders: dict[str, str], under: str, repo: Repo, privacy: Privacy) -> dict[str, str]:
    for name, folder in folders.items():
        for path in (run.path / folder).glob("[!.]*.json*"):
            if path.name not in _BOOKKEEPING:
                texts = path.read_bytes().splitlines() if path.suffix == ".jsonl" else [path.read_bytes()]
                lines = (json_line(privacy.record(json.loads(text))) for text in texts)
                repo.path(f"{under}/{name}/{path.name}").write_bytes(b"".join(lines))
    return {name: f"{under}/{name}" for name in folders}
