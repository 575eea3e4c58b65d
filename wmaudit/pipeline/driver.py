"""Drive an audit's jobs as the one process that owns its folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wmaudit.errors import UserError
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.checks import check
from wmaudit.pipeline.jobs import Stage, jobs_up_to, run_job
from wmaudit.pipeline.manifest import build_manifest, write_manifest
from wmaudit.pipeline.report import report
from wmaudit.recipe.load import is_run_folder, load_recipe
from wmaudit.records import DoneReason
from wmaudit.store.run import Run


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
    jobs = jobs_up_to(audit, stage)
    write_manifest(audit)
    try:
        if audit.recipe.jobs.slurm is not None:
            from wmaudit.pipeline.slurm import fan_out

            return fan_out(audit, jobs)
        left_over = []
        for job in jobs:
            if left := run_job(audit, job):
                left_over.append(left)
            if job.work == "evaluate":
                write_manifest(audit)
        return left_over
    finally:
        write_manifest(audit)


def report_on(audit: Audit) -> str:
    """Report on the results that exist for this recipe."""
    if not any(arm.episodes or arm.predictions for arm in build_manifest(audit).arms):
        raise UserError(
            f"{audit.folder.path} has no results for this recipe; run it first, or repeat the --set options it ran with"
        )
    write_manifest(audit)
    return report(Run(audit.folder.path))


def summarise_rollouts(audit: Audit) -> str:
    run, lines = Run(audit.folder.path), []
    for arm in run.manifest.arms:
        for regime in arm.episodes:
            reasons = Counter(outcome.done_reason for outcome, _ in run.outcomes(arm, regime))
            ends = ", ".join(f"{reasons[reason]} {reason.replace('_', ' ')}" for reason in DoneReason)
            lines.append(f"{reasons.total()} episodes of {len(run.manifest.tasks)} tasks ({regime}): {ends}")
    return "\n".join([*lines, *run.manifest.caveats, f"For pass@k with intervals: wmaudit compare {run.path}"])
