"""GRPO against TRL's stock trainer, and OPSD against taking logits at every position.

Both sides compute in fp32 without activation checkpointing, and optimise the same objective.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate.accelerator import Accelerator
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from transformers import LlamaConfig, LlamaForCausalLM
from trl import GRPOConfig, GRPOTrainer

from benchmarks.timing import side_by_side
from wmaudit.conditions import Condition
from wmaudit.models.interface import ModelRef
from wmaudit.models.loading import encode_prompts, load_model, load_tokenizer
from wmaudit.records import Permutation, Transition
from wmaudit.store.files import write_record, write_records
from wmaudit.store.run import DataFolder
from wmaudit.train.objectives import opsd_terms
from wmaudit.train.packing import Group, Response
from wmaudit.train.scoring import Scorer
from wmaudit.train.settings import TrainingJob, TrainSettings
from wmaudit.train.trainer import ConditionTrainer
from wmaudit.train.update import Updater

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
OBSERVATION = "You arrive at desk 1. On the desk 1, you see a laptop 1, a mug 2, and a pen 3. "
GROUP_SIZE, RESPONSE_TOKENS = 8, 150
# The fastest of 1, 2, 4 and 8 on a CPU.
STOCK_MICRO_BATCH = 1
SETTINGS = TrainSettings(prompts_per_step=1, precision="fp32", activation_checkpointing=False, generation="local")

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")


def grpo(repeats: int, prompt_tokens: int, generates: bool) -> dict[str, Any]:
    """One step of each trainer's own loop. Without `generates`, the responses are given and the reward is free."""

    def warm_up() -> None:
        with _trainers(48, 4, generates) as small:
            for trainer in small:
                trainer.train()

    with redirect_stdout(sys.stderr), _trainers(prompt_tokens, RESPONSE_TOKENS, generates) as (ours, stock):
        name = f"TRL's GRPOTrainer, micro-batch {STOCK_MICRO_BATCH}"
        result = side_by_side(ours.train, stock.train, name, repeats, warm_up)
    lengths = ours.state.log_history[0]["response_length"], stock.state.log_history[0]["completions/mean_length"]
    assert lengths == (RESPONSE_TOKENS, RESPONSE_TOKENS), lengths
    token_ratio = GROUP_SIZE * (prompt_tokens + RESPONSE_TOKENS) / (prompt_tokens + GROUP_SIZE * RESPONSE_TOKENS)
    return result | {"prompt_tokens": prompt_tokens, "token_ratio": round(token_ratio, 2)}


grpo_update = partial(grpo, prompt_tokens=800, generates=False)
grpo_step = partial(grpo, prompt_tokens=800, generates=True)


def alternating_reward(completions: list[str], **_: Any) -> list[float]:
    return [index % 2 for index in range(len(completions))]


def embedding_reward(completions: list[str], **_: Any) -> list[float]:
    """On whole replies, since a model this small seldom writes the tags and would leave nothing to embed."""
    target, *replies = _embedder().encode([OBSERVATION, *completions], normalize_embeddings=True)
    return [float(reply @ target > 0.8) for reply in replies]


@cache
def _embedder() -> SentenceTransformer:
    return SentenceTransformer(EMBEDDER)


def one_row_job(
    folder: Path, model: str, reward: Any, prompt: str, images: Sequence[bytes] = (), **settings: Any
) -> TrainingJob:
    data = DataFolder(folder)
    blank = dict.fromkeys(["id", "task_id", "split", "cluster", "goal", "observation", "action", "target"], "")
    row = blank | {"prompt": prompt, "history": [], "images": list(map(data.images.put, images))}
    write_records(data.transitions_path("train"), [Transition.model_validate(row)])
    write_record(data.permutation_path("train"), Permutation(indices=[0]))
    return TrainingJob(
        label="benchmark", model=model, data=folder, out=folder, cache=folder, seed=0,
        condition=Condition(objective="grpo", reward=f"{__name__}:{reward.__name__}"),
        settings=SETTINGS.model_copy(update=settings),
    )  # fmt: skip


def stock_config(job: TrainingJob) -> GRPOConfig:
    size, length = job.settings.group_size, job.settings.max_response_tokens
    return GRPOConfig(
        output_dir=str(job.out), max_steps=1, save_strategy="no", report_to="none", disable_tqdm=True, logging_steps=1,
        num_generations=size, per_device_train_batch_size=STOCK_MICRO_BATCH,
        gradient_accumulation_steps=size // STOCK_MICRO_BATCH, max_completion_length=length,
        generation_kwargs={"min_new_tokens": length}, loss_type="grpo", beta=SETTINGS.kl,
        use_bias_correction_kl=False, entropy_coef=SETTINGS.entropy, learning_rate=SETTINGS.learning_rate,
        bf16=False, activation_checkpointing=False, use_cpu=not torch.cuda.is_available(),
    )  # fmt: skip


@contextmanager
def _trainers(prompt_tokens: int, response_tokens: int, generates: bool) -> Iterator[tuple[Any, Any]]:
    tokenizer = load_tokenizer(ModelRef(SMOL))
    room = prompt_tokens - len(encode_prompts(tokenizer, [""])[0])
    text = tokenizer.decode(tokenizer.encode(OBSERVATION * prompt_tokens, verbose=False)[:room])
    (prompt,) = encode_prompts(tokenizer, [text])
    assert len(prompt) == prompt_tokens
    given = random_tokens(GROUP_SIZE, response_tokens)
    reward: Any = embedding_reward if generates else alternating_reward

    class Ours(ConditionTrainer):
        def _generate_locally(self, prompts: list[list[int]], seeds: list[int]) -> list[list[int]]:
            self._stop_ids = []
            return super()._generate_locally(prompts, seeds) if generates else given

    def give(prompts: list[str], _: Any) -> dict[str, Any]:
        return {"prompt_ids": [prompt] * len(prompts), "completion_ids": given, "logprobs": None}

    with TemporaryDirectory() as scratch:
        job = one_row_job(Path(scratch), SMOL, reward, text, max_response_tokens=response_tokens)
        stock = GRPOTrainer(
            load_model(ModelRef(SMOL), torch.float32),
            reward_funcs=reward,
            args=stock_config(job),
            train_dataset=Dataset.from_dict({"prompt": [tokenizer.decode(prompt)]}),
            processing_class=tokenizer,
            rollout_func=None if generates else give,
        )
        yield Ours(job), stock


def opsd_update(repeats: int) -> dict[str, Any]:
    """Prompts of 400 tokens, and responses of 150 whose last 30 before the closing tag are the span."""
    torch.manual_seed(0)
    shape = LlamaConfig(
        vocab_size=150_000, hidden_size=128, intermediate_size=384, num_hidden_layers=3, num_attention_heads=4
    )
    result = _opsd(LlamaForCausalLM(shape), 4, repeats)
    return result | {"smollm2": _opsd(load_model(ModelRef(SMOL), torch.float32, "cpu"), 1, repeats)}


def _opsd(student: Any, rows: int, repeats: int) -> dict[str, Any]:
    teacher = deepcopy(student).requires_grad_(False)
    samples = list(zip(*(random_tokens(rows, length) for length in (400, 440, RESPONSE_TOKENS)), strict=True))
    span = slice(-35, -5)
    groups = [
        Group(prompt + response[: span.start], [Response(response[span])], taught + response[: span.start])
        for prompt, taught, response in samples
    ]
    scorers = (Scorer(model, torch.float32) for model in (student, teacher))
    updater = Updater(next(scorers), next(scorers), SETTINGS, Accelerator(cpu=True))

    def plain() -> float:
        total = 0.0
        for prompt, taught, response in samples:
            ours, theirs = (
                model(torch.tensor([context + response[:-1]]), use_cache=False).logits[0, span]
                for model, context in ((student, prompt), (teacher, taught))
            )
            loss = opsd_terms(ours, theirs, SETTINGS.opsd_alpha)["loss"].mean() / rows
            loss.backward()
            total += loss.item()
        return total

    losses = {}

    def timed(name: str, update: Callable[[], float]) -> None:
        losses[name] = update()
        student.zero_grad()

    result = side_by_side(
        partial(timed, "ours", lambda: updater.backward("opsd", groups, rows)["loss"]),
        partial(timed, "plain", plain),
        "logits at every position, and the same loss on the span",
        repeats,
    )
    torch.testing.assert_close(losses["ours"], losses["plain"], rtol=1e-3, atol=1e-6)
    return result


def random_tokens(rows: int, length: int) -> list[list[int]]:
    return torch.randint(100, 40_000, (rows, length), generator=torch.Generator().manual_seed(length)).tolist()
