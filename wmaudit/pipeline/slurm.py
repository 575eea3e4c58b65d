"""Send an audit's jobs to Slurm through submitit, and wait for them.

The jobs do not need the waiting process. Repeating the command attaches to those that are still queued or running,
and submits whatever else is unfinished.
"""

import getpass
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wmaudit.errors import InfrastructureError, UnfinishedError, UserError, import_extra
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.jobs import Job, run_elsewhere
from wmaudit.progress import note, progress
from wmaudit.seeding import fingerprint
from wmaudit.store.files import write_text

# submitit's own default is five minutes.
DEFAULT_TIMEOUT_MIN = 24 * 60
POLL_S = 1, 30
"""The pause between two looks at the queue grows from the first to the second."""


class _Resumable:
    """A job that submitit queues again when it is pre-empted or runs out of time."""

    def __call__(self, *arguments: Any) -> list[str]:
        return run_elsewhere(*arguments)

    def checkpoint(self, *arguments: Any) -> Any:
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self, *arguments)


def fan_out(audit: Audit, jobs: Sequence[Job]) -> list[str]:
    submitit = import_extra("submitit", "slurm")
    if not shutil.which("sbatch"):
        raise UserError("jobs.slurm is set, but there is no sbatch here; run on a login node, or --set jobs.slurm=none")
    logs = audit.folder.path.resolve() / "slurm"
    recipe_key = fingerprint(audit.recipe.model_dump(mode="json", exclude={"jobs"}))
    queued, submitted = _queued(), dict[str, Any]()
    for job in jobs:
        receipt = logs / "submitted" / f"{job.name}-{recipe_key}"
        if not (receipt.exists() and receipt.read_text() in queued):
            after = [submitted[name].job_id for name in job.after if name in submitted]
            write_text(receipt, _submit(submitit, audit, job, logs, after))
        submitted[job.name] = submitit.SlurmJob(logs, receipt.read_text())
    note(f"Slurm logs are in {logs}. The jobs go on if you stop this command; repeat it to wait for them again")
    _wait({job.job_id for job in submitted.values()})

    left_over = []
    for name, job in submitted.items():
        # Asking submitit about a job that left no result would wait for accounting, which a cluster may not keep.
        if not job.paths.result_pickle.exists() or job.exception():
            lines = [line for line in (job.stderr() or "").splitlines() if line and not line.startswith("srun:")]
            cause = lines[-1] if lines else "it left no log"
            raise UnfinishedError(f"the Slurm job {name} failed ({cause}); see {job.paths.stderr}")
        left_over += job.result()
    return left_over


def _submit(submitit: Any, audit: Audit, job: Job, logs: Path, after: Sequence[str]) -> str:
    parameters: dict[str, Any] = {"timeout_min": DEFAULT_TIMEOUT_MIN, **(audit.recipe.jobs.slurm or {})}
    if after:
        waiting = {"dependency": f"afterok:{':'.join(after)}", "kill-on-invalid-dep": "yes"}
        parameters["slurm_additional_parameters"] = parameters.get("slurm_additional_parameters", {}) | waiting
    executor = submitit.AutoExecutor(logs, cluster="slurm")
    try:
        executor.update_parameters(**{"name": f"{audit.recipe.name}-{job.name}"} | parameters)
        return executor.submit(_Resumable(), audit.recipe, audit.folder.path.resolve(), audit.kind, [job]).job_id
    except (NameError, ValueError, AssertionError, submitit.core.utils.FailedJobError) as error:
        raise UserError(f"jobs.slurm was refused: {' '.join(str(error).split())[:400]}") from error


def _wait(job_ids: set[str]) -> None:
    pause: float = POLL_S[0]
    with progress("Slurm jobs", len(job_ids)) as advance:
        while job_ids:
            time.sleep(pause)
            pause = min(1.05 * pause, POLL_S[1])
            ended = job_ids - _queued()
            job_ids -= ended
            advance(len(ended))


def _queued() -> set[str]:
    command = ["squeue", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise InfrastructureError(f"squeue failed ({answer.stderr.strip()}); repeat the command to wait for the jobs")
    return set(answer.stdout.split())
