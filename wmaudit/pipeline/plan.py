"""`--dry-run`: what an audit would do and need, with no model loaded and nothing written."""

import re

from wmaudit.models.config import count_parameters, read_model_config
from wmaudit.models.interface import ModelRef
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.jobs import Job, Stage, jobs_up_to, unfinished
from wmaudit.pretrain.settings import HEAD_SIZE
from wmaudit.train.memory import estimate_gpu_gb

BYTES_PER_TOKEN, OBSERVATION_BYTES, ROW_BYTES = 4, 250, 6000
SCREENSHOT_BYTES = 500_000

Size = tuple[int, int]
"""The parameters of a language model, and of its vision tower."""


def describe_plan(audit: Audit, stage: Stage | None) -> str:
    recipe = audit.recipe
    jobs = jobs_up_to(audit, stage) if stage else []
    todo = unfinished(audit, jobs)
    width = max((len(job.name) for job in jobs), default=0)
    lines = [f"{recipe.name} in {audit.folder.path}: {len(jobs)} jobs, {len(jobs) - len(todo)} of them done"]
    lines += [f"  {job.name:{width}}  {'to do' if job in todo else 'done '}  {_describe(audit, job)}" for job in jobs]

    trainings = sum(job.work == "train" for job in jobs)
    episodes = sum(job.work == "evaluate" for job in jobs) * _episodes(audit)
    parameters = _base_parameters(audit)
    step_bytes = OBSERVATION_BYTES + BYTES_PER_TOKEN * recipe.evaluate.sampling.max_tokens / 4
    disk = recipe.data.rows * ROW_BYTES + episodes * recipe.evaluate.max_steps * step_bytes
    if parameters and trainings:
        # Finished checkpoints in fp32, and two generations of the running job's resumable state.
        disk += sum(parameters) * (4 * trainings + (0 if recipe.train.lora_rank else 24))
    lines += [
        f"Training: {trainings} runs, up to {trainings * recipe.train.steps(recipe.data.rows):,} steps in all",
        f"Episodes: {episodes:,}",
        f"Disk: about {disk / 1e9:,.1f} GB" + (", without checkpoints" if trainings and not parameters else ""),
    ]
    if audit.visual:
        collected = 0 if recipe.data.source or audit.kind != "audit" else len(audit.tasks.collection)
        steps = episodes * recipe.evaluate.max_steps + collected * recipe.data.rollouts * recipe.data.max_steps
        size = f"{steps * SCREENSHOT_BYTES / 1e9:,.1f} GB more at {SCREENSHOT_BYTES / 1e6:g} MB each"
        lines.append(f"Screenshots: up to {size}, if every episode runs to its limit and no page repeats")
    if trainings:
        lines.append(f"GPU memory for training: {_memory(audit, parameters)}")
    return "\n".join(lines)


def _describe(audit: Audit, job: Job) -> str:
    recipe = audit.recipe
    match job.work:
        case "collect":
            origin = recipe.data.source or f"{len(audit.tasks.collection):,} tasks played by {recipe.data.collector}"
            return f"{recipe.data.rows:,} transitions from {origin}"
        case "pretrain":
            return f"{recipe.pretrain.steps:,} steps on {len(audit.tasks.pretraining):,} tasks"
        case "integrity":
            return f"MIS targets against true ones, with {recipe.reward.embedder}"
        case "train":
            return f"up to {recipe.train.steps(recipe.data.rows):,} steps of {recipe.train.prompts_per_step} prompts"
        case "evaluate":
            return f"{_episodes(audit):,} episodes of up to {recipe.evaluate.max_steps} steps"
        case "judge":
            return f"held-out predictions, by {recipe.judge.model}"
    return "behaviour" if audit.visual else "behaviour, judge calibration and probes"


def _episodes(audit: Audit) -> int:
    return len(audit.tasks.evaluation) * audit.recipe.evaluate.rollouts * len(audit.regimes)


def _memory(audit: Audit, parameters: Size | None) -> str:
    if not parameters:
        return "unknown, because the model's size could not be read"
    train, reward, (language, vision) = audit.recipe.train, audit.recipe.reward, parameters
    loads_embedder = not reward.server and any(job.work == "integrity" for job in jobs_up_to(audit, "train"))
    embedder = sum(_parameters(ModelRef(reward.embedder, reward.revision)) or ()) if loads_embedder else 0
    counts = [train.gpus] if train.gpus else [1, 4, 8]
    each = (f"{estimate_gpu_gb(language, train, count, embedder, vision):.0f} GB each on {count}" for count in counts)
    return f"an estimated {', '.join(each)} ({sum(parameters) / 1e6:,.1f}M parameters)"


def _base_parameters(audit: Audit) -> Size | None:
    if audit.recipe.model.name:
        return _parameters(audit.base_model)
    tiny = audit.recipe.pretrain
    return tiny.width * (tiny.vocabulary + tiny.layers * (8 * tiny.width + 2 * HEAD_SIZE)), 0


def _parameters(ref: ModelRef) -> Size | None:
    """From the model's shape or, where its config cannot be had, from a size in its name."""
    if counted := count_parameters(read_model_config(ref)):
        return counted
    size = re.search(r"(\d+(?:\.\d+)?)([BM])\b", ref.name)
    return (int(float(size[1]) * (1e9 if size[2] == "B" else 1e6)), 0) if size else None
