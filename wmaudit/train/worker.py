"""What each process runs when `run_job` launches several: python -m wmaudit.train.worker JOB.json"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from wmaudit.errors import UserError
from wmaudit.store.files import read_record, write_text
from wmaudit.train.launch import REFUSAL, WORKER_LOCK
from wmaudit.train.ranks import train_claimed
from wmaudit.train.settings import TrainingJob


def main() -> None:
    job = read_record(Path(sys.argv[1]), TrainingJob)

    @contextmanager
    def claim() -> Iterator[TrainingJob]:
        with FileLock(job.out / WORKER_LOCK):
            yield job

    try:
        train_claimed(claim)
    except UserError as error:
        write_text(job.out / REFUSAL, str(error))
        sys.exit(2)


if __name__ == "__main__":
    main()
