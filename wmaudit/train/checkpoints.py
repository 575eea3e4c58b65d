"""The checkpoints that a killed job resumes from."""

import shutil
from pathlib import Path
from typing import Any

from accelerate.accelerator import Accelerator
from transformers import TrainerCallback

# The Trainer writes a checkpoint in place, so only one with this file is known to be whole.
_WHOLE = "whole"


class Checkpoints(TrainerCallback):
    """Saves every `interval` steps, and keeps the previous checkpoint until the new one is whole."""

    def __init__(self, out: Path, interval: int, accelerator: Accelerator) -> None:
        self._interval, self._accelerator = interval, accelerator
        # A sharded checkpoint and an unsharded one cannot stand in for each other.
        self.folder = out / "checkpoints" / ("sharded" if accelerator.is_fsdp2 else "unsharded")

    def remove(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)

    def latest(self) -> tuple[int, Path | None]:
        whole = (marker.parent for marker in self.folder.glob(f"checkpoint-*/{_WHOLE}"))
        return max(((int(path.name.rpartition("-")[2]), path) for path in whole), default=(0, None))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = state.global_step % self._interval == 0 and state.global_step < state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._accelerator.wait_for_everyone()
        if self._accelerator.is_main_process:
            newest = self.folder / f"checkpoint-{state.global_step}"
            (newest / _WHOLE).touch()
            for spent in set(self.folder.glob("checkpoint-*")) - {newest}:
                shutil.rmtree(spent)
