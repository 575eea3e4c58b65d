"""What each process runs when `run_job` launches several: python -m wmaudit.train.worker JOB.json"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from wmaudit.errors import UserError
from wmaudit.store.files import read_record, write_text
from wmaudit.train.job import train
from wmaudit.train.launch import REFUSAL, WORKER_LOCK
from wmaudit.train.settings import TrainingJob


def main() -> None:
    job = read_record(Path(sys.argv[1]), TrainingJob)
    with FileLock(job.out / WORKER_LOCK) if os.environ.get("RANK", "0") == "0" else nullcontext():
        try:
            train(job)
        except UserError as error:
            write_text(job.out / REFUSAL, str(error))
            sys.exit(2)


if __name__ == "__main__":
    main()
