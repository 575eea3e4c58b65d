"""Drive an audit's jobs as the one process that owns its folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

from wmaudit.errors import UserError
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.checks import check
from wmaudit.pipeline.jobs import Job, Stage, jobs_up_to, run_jobs, unfinished
from wmaudit.pipeline.manifest import build_manifest, write_manifest
from wmaudit.pipeline.report import report
from wmaudit.pipeline.slurm import fan_out
from wmaudit.pipeline.workers import run_side_by_side, suits_workers
from wmaudit.recipe.load import is_run_folder, load_recipe
from wmaudit.records import DoneReason, Manifest
from wmaudit.store.run import MANIFEST, Run


@contextmanager
def open_audit(source: str, overrides: Sequence[str], out: Path | None) -> Iterator[Audit]:
    """A run folder as `source` goes on in that folder, with the recipe that last ran there."""
    resumed = is_run_folder(source)
    kind = Run(source).manifest.kind if resumed else "audit"
    with Audit(load_recipe(source, overrides), out or (Path(source) if resumed else None), kind) as audit:
        check(audit)
        yield audit


def drive(audit: Audit, stage: Stage) -> list[str]:
    """Run every job up to `stage`, and return what was left unfinished. The caller holds the folder's lock."""
    jobs = unfinished(audit, jobs_up_to(audit, stage))
    _check_playable(audit, jobs)
    write_manifest(audit)
    left_over = []
    try:
        for left in _run(audit, jobs):
            left_over += left
            write_manifest(audit)
    except BaseException:
        # So that `compare` sees the episodes so far. A full disk must not hide the first error.
        with suppress(OSError):
            write_manifest(audit)
        raise
    return left_over


def _check_playable(audit: Audit, jobs: list[Job]) -> None:
    """Only for work that is left: planning, training and reporting need no live environment."""
    works = {job.work for job in jobs}
    if "collect" in works and not audit.recipe.data.source:
        audit.env.check(audit.tasks.collection)
    if "evaluate" in works:
        audit.env.check(audit.tasks.evaluation)


def _run(audit: Audit, jobs: list[Job]) -> Iterator[list[str]]:
    if jobs and audit.recipe.jobs.slurm is not None:
        yield fan_out(audit, jobs)
        return
    for independent, group in groupby(jobs, key=lambda job: job.work in ("integrity", "train", "evaluate")):
        chains = [list(chain) for _, chain in groupby(group, key=lambda job: job.arm)]
        if independent and suits_workers(audit, len(chains)):
            yield from run_side_by_side(audit, chains)
        else:
            yield from (run_jobs(audit, chain) for chain in chains)


def report_on(audit: Audit) -> str:
    """Report on the results that exist for this recipe."""
    path, found = audit.folder.path, _with_results(build_manifest(audit))
    stored = _with_results(Run(path).manifest) if (path / MANIFEST).exists() else set()
    if lost := [arm.label for arm in audit.arms if arm.label in stored - found]:
        raise UserError(
            f"{lost[0]} has no results for this recipe, but has for the one that last ran; repeat its --set options, "
            f"or run: wmaudit report {path}"
        )
    if not found:
        raise UserError(f"{path} has no results for this recipe; run it first")
    write_manifest(audit)
    return report(Run(path))


def _with_results(manifest: Manifest) -> set[str]:
    return {arm.label for arm in manifest.arms if arm.episodes or arm.predictions}


def summarise_rollouts(audit: Audit) -> str:
    run, lines = Run(audit.folder.path), []
    for arm in run.manifest.arms:
        for regime in arm.episodes:
            outcomes = [outcome for outcome, _ in run.outcomes(arm, regime)]
            reasons = Counter(outcome.done_reason for outcome in outcomes)
            ends = ", ".join(f"{reasons[reason]} {reason.replace('_', ' ')}" for reason in DoneReason)
            lines.append(f"{reasons.total()} episodes of {len(run.manifest.tasks)} tasks ({regime}): {ends}")
            if rules := Counter(outcome.stopped_by for outcome in outcomes if outcome.stopped_by):
                lines.append(f"Stopped by: {', '.join(f'{count} {rule}' for rule, count in rules.most_common())}")
    return "\n".join([*lines, *run.manifest.caveats, f"For pass@k with intervals: wmaudit compare {run.path}"])
