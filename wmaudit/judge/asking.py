"""Greedy replies from a language model, stored by model and prompt so that none is paid for twice."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from wmaudit.errors import ContextLimitError, InfrastructureError
from wmaudit.models.backends import open_model
from wmaudit.models.interface import Model, ModelRef, Request, Sampling
from wmaudit.models.settings import Serving
from wmaudit.progress import note, progress
from wmaudit.records import Record
from wmaudit.seeding import fingerprint
from wmaudit.store.digests import content_key
from wmaudit.store.files import appending, read_records

MAX_FAILURES_IN_A_ROW = 20
"""Each has spent the backend's retries already, so after this many the server is taken to be down."""


class StoredReply(Record):
    key: str
    text: str


def ask(
    prompts: Sequence[str], ref: ModelRef, serving: Serving, *, max_tokens: int, cache: Path, label: str
) -> list[str | None]:
    """Each prompt's reply: empty if the prompt does not fit the model, and None if the call failed.

    A failed call is not stored, so asking again retries it. The model is opened only if a reply is missing.
    """
    log = cache / "replies" / f"{fingerprint(content_key(ref.name, ref.revision, cache), max_tokens)}.jsonl"
    keys = [fingerprint(prompt) for prompt in prompts]
    log.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(log.with_suffix(".lock")), appending(log) as append:
        replies = {stored.key: stored.text for stored in read_records(log, StoredReply)}
        missing = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in replies}

        def keep(key: str, text: str) -> None:
            replies[key] = text
            if text:
                append(StoredReply(key=key, text=text))

        async def ask_missing() -> None:
            async with open_model(ref, serving) as model:
                await _ask_all(model, missing, Sampling(temperature=0, max_tokens=max_tokens), keep, label)

        if missing:
            asyncio.run(ask_missing())
    return [replies.get(key) for key in keys]


async def _ask_all(
    model: Model, prompts: Mapping[str, str], sampling: Sampling, keep: Callable[[str, str], None], label: str
) -> None:
    queue = iter(prompts.items())
    answered = failures_in_a_row = 0
    last_error = None

    async def work() -> None:
        nonlocal answered, failures_in_a_row, last_error
        for key, prompt in queue:
            try:
                keep(key, (await model.generate(Request(prompt, sampling, seed=0))).text)
            except ContextLimitError:
                keep(key, "")
            except InfrastructureError as error:
                failures_in_a_row, last_error = failures_in_a_row + 1, error
                if failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                    return
                continue
            answered, failures_in_a_row = answered + 1, 0
            advance(1)

    with progress(label, len(prompts)) as advance:
        await asyncio.gather(*(work() for _ in range(min(model.concurrency, len(prompts)))))
    if last_error:
        note(f"{label}: {len(prompts) - answered} of {len(prompts)} calls got no answer ({last_error})")
