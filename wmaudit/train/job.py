"""Train one job in this process, alone or as one rank of several."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from peft import get_peft_model
from transformers import TrainerCallback

from wmaudit.errors import UserError
from wmaudit.models.interface import ModelRef
from wmaudit.models.loading import load_model, save_preprocessing
from wmaudit.progress import note, progress
from wmaudit.records import TrainingLog
from wmaudit.store.files import write_record
from wmaudit.store.run import MODEL, TRAINING_LOG
from wmaudit.train.settings import TrainingJob
from wmaudit.train.trained import lora_config
from wmaudit.train.trainer import ConditionTrainer

_NOT_KEPT = ("epoch", "learning_rate")


class _Advance(TrainerCallback):
    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._advance(1)


def train(job: TrainingJob) -> None:
    trainer = ConditionTrainer(job)
    accelerator, rows = trainer.accelerator, trainer.rows
    done, latest = trainer.checkpoints.latest()

    main = accelerator.is_main_process
    if main and rows.dropped:
        note(f"{job.label}: {rows.dropped} of {rows.dropped + rows.count} rows are too long, and are left out")
    with progress(f"train {job.label}", rows.steps, done) if main else nullcontext() as advance:
        if advance:
            trainer.add_callback(_Advance(advance))
        try:
            trainer.train(resume_from_checkpoint=str(latest) if latest else None)
        except torch.OutOfMemoryError as error:
            fixes = "lower token_budget, set lora_rank, serve the embedder elsewhere, or use more GPUs"
            raise UserError(f"{job.label}: the GPU ran out of memory; {fixes}") from error

    weights = accelerator.get_state_dict(trainer.model)
    if main:
        _save_model(job, weights)
        entries = (entry for entry in trainer.state.log_history if "loss" in entry)
        steps = [{name: value for name, value in entry.items() if name not in _NOT_KEPT} for entry in entries]
        write_record(job.out / TRAINING_LOG, TrainingLog(rows=rows.count, dropped_for_length=rows.dropped, steps=steps))
        trainer.checkpoints.remove()


def _save_model(job: TrainingJob, weights: dict[str, torch.Tensor]) -> None:
    """The base model with new weights, in fp32 and with LoRA merged.

    It is loaded afresh because training edits the configs, and an arm must differ from BASE in its weights alone.
    """
    source = ModelRef(job.model, job.revision)
    model = load_model(source, torch.float32, "cpu")
    if job.settings.lora_rank:
        model = get_peft_model(model, lora_config(model, job.settings.lora_rank))
        model.load_state_dict(model.state_dict() | {name: value for name, value in weights.items() if "lora_" in name})
        model = model.merge_and_unload()
    else:
        model.load_state_dict(weights)
    shutil.rmtree(job.out / MODEL, ignore_errors=True)
    model.save_pretrained(job.out / MODEL)
    save_preprocessing(source, job.out / MODEL)
