"""An audit as jobs with dependencies. Each job skips what is already done, so running them again resumes."""

from dataclasses import dataclass
from typing import Literal

from wmaudit.errors import UnfinishedError
from wmaudit.pipeline.analyze import analyze
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.collect import collect, make_base
from wmaudit.pipeline.evaluate import evaluate, judge
from wmaudit.pipeline.train import measure_integrity, train
from wmaudit.records import Arm

Stage = Literal["collect", "train", "evaluate", "analyze"]


@dataclass(frozen=True)
class Job:
    work: Literal["collect", "base", "integrity", "train", "evaluate", "judge", "analyze"]
    arm: Arm | None = None
    after: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.work}-{self.arm.label}" if self.arm else self.work


def jobs_up_to(audit: Audit, stage: Stage) -> list[Job]:
    """In an order that respects their dependencies. A job comes after all that it needs, directly or not."""
    if audit.kind == "rollout":
        return [Job("evaluate", arm) for arm in audit.arms]
    jobs = [Job("collect")]
    if stage == "collect":
        return jobs
    jobs += [Job("base"), Job("integrity", after=("collect",))]
    for arm in audit.arms:
        needs: tuple[str, ...] = "collect", "base"
        if audit.condition(arm).trained:
            jobs.append(Job("train", arm, needs))
            needs = (jobs[-1].name,)
        if stage != "train":
            jobs.append(Job("evaluate", arm, needs))
    if stage != "train":
        jobs.append(Job("judge", after=tuple(job.name for job in jobs if job.work == "evaluate")))
    if stage == "analyze":
        jobs.append(Job("analyze", after=("judge",)))
    return jobs


def run_job(audit: Audit, job: Job) -> str | None:
    """Return what is left over, if later jobs can go on without it. Anything else that goes wrong is raised."""
    if job.arm is None:
        if job.work == "judge":
            return f"{failed} calls to the judge failed" if (failed := judge(audit)) else None
        {"collect": collect, "base": make_base, "integrity": measure_integrity, "analyze": analyze}[job.work](audit)
    elif job.work == "train":
        train(audit, job.arm)
    elif left := evaluate(audit, job.arm):
        return f"{left} episodes of {job.arm.label} have infrastructure errors or were not reached"
    return None


def raise_if_unfinished(left_over: list[str]) -> None:
    if left_over:
        raise UnfinishedError(f"{'; '.join(left_over)}. Repeat the command to finish them")
