"""For a script that `accelerate launch` starts once per device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

import torch.distributed
from accelerate.state import PartialState

from wmaudit.progress import note
from wmaudit.train.hardware import has_gpu
from wmaudit.train.settings import TrainingJob

# The main process may have to collect data first, which takes far longer than training's collectives may.
_PREPARATION = timedelta(days=7)


def train_claimed(claim: Callable[[], AbstractContextManager[TrainingJob | None]]) -> TrainingJob | None:
    """Enter `claim` on the main process alone, train its job on all, and return the job on the main process."""
    state = PartialState(cpu=not has_gpu())
    waiting = torch.distributed.new_group(backend="gloo", timeout=_PREPARATION) if state.use_distributed else None
    main = state.is_main_process
    with claim() if main else nullcontext() as job:
        shared = [job]
        if waiting:
            torch.distributed.broadcast_object_list(shared, src=0, group=waiting)
        if shared[0]:
            from wmaudit.train.job import train

            train(shared[0])
        elif main:
            note("this condition and seed are already trained")
    state.destroy_process_group()
    return job
