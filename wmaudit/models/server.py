"""A model behind an OpenAI-compatible chat endpoint."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, Field, model_validator

from wmaudit.errors import ContextLimitError, UserError
from wmaudit.models.client import OPENAI_URL, Client, RefusedError
from wmaudit.models.images import as_text, data_url
from wmaudit.models.interface import Reply, Request, Sampling
from wmaudit.models.settings import Serving
from wmaudit.progress import note
from wmaudit.seeding import derive_seed

PROBE_PROMPT = "Make up an unusual sentence."
PROBE_SAMPLING = Sampling(temperature=1.0, max_tokens=16)
PROBE_DRAWS = 8

_BEYOND_OPENAI = {"top_k", "min_p", "repetition_penalty"}
_LLAMA_CPP_ONLY = {"repeat_penalty", "repeat_last_n", "samplers"}


def chat_body(name: str, request: Request) -> dict[str, Any]:
    """Every parameter is spelled out, because a server fills the gaps with its own or the model's defaults."""
    sampling = request.sampling
    return {
        "model": name,
        "messages": _messages(request),
        "seed": request.seed,
        "max_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "top_k": sampling.top_k or -1,
        "min_p": 0.0,
        "repetition_penalty": sampling.repetition_penalty,
        # llama.cpp names the penalty otherwise, limits it to the last 64 tokens, and applies temperature last.
        "repeat_penalty": sampling.repetition_penalty,
        "repeat_last_n": -1,
        "samplers": ["penalties", "temperature", "top_k", "top_p"],
    }


def _messages(request: Request) -> list[dict[str, Any]]:
    system = request.system
    content: str | list[dict[str, Any]] = request.prompt
    if request.images:
        urls = (data_url(path, request.sampling.max_image_side) for path in request.images)
        images = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
        system, content = as_text(system), [{"type": "text", "text": as_text(request.prompt)}, *images]
    return [*([{"role": "system", "content": system}] if system else []), {"role": "user", "content": content}]


class _Message(BaseModel):
    content: str | None = None
    reasoning: str | None = Field(None, validation_alias=AliasChoices("reasoning", "reasoning_content"))
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None

    @model_validator(mode="after")
    def _is_the_models_own_doing(self) -> Self:
        message = self.message
        absent = message.content is None and not (message.reasoning or message.refusal)
        if self.finish_reason in ("abort", "error") or (absent and self.finish_reason != "length"):
            raise ValueError("the server gave up on the reply")
        return self

    @property
    def text(self) -> str:
        """What the model wrote, with any reasoning that the server split off put back."""
        message = self.message
        reasoning = f"<think>{message.reasoning}</think>" if message.reasoning else ""
        return reasoning + (message.content or message.refusal or "")


class _Usage(BaseModel):
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None
    model: str | None = None


class ServerModel:
    """With several `replicas` behind one vLLM server, a session stays on the one that has its prefix cached."""

    def __init__(self, name: str, serving: Serving, client: Client | None = None, replicas: int = 1) -> None:
        self.concurrency = serving.concurrency * replicas
        self._name, self._client, self._replicas = name, client or Client(serving), replicas
        self._defaults_allowed = serving.allow_server_defaults or serving.server == OPENAI_URL
        self._refused: set[str] = set()
        self._names_seen = {name, None}
        self._samples = False
        self._probe: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        await self._client.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._probe:
            self._probe.cancel()
        await self._client.__aexit__()

    async def generate(self, request: Request) -> Reply:
        while request.sampling.temperature and not self._samples:
            # All who wait share one probe, and so its failure, unless that lay in the length of another's prompt.
            if self._probe and not self._probe.done():
                with suppress(ContextLimitError):
                    await asyncio.shield(self._probe)
            else:
                self._probe = asyncio.create_task(self._check_that_it_samples(request))
                await asyncio.shield(self._probe)
        completion = await self._complete(request)
        choice, tokens = completion.choices[0], completion.usage and completion.usage.completion_tokens
        if choice.finish_reason == "length" and tokens and tokens < request.sampling.max_tokens:
            # llama.cpp does not refuse such a request: it cuts the reply where the context ends.
            raise ContextLimitError(f"the context was full after {tokens} tokens of the reply")
        return Reply(choice.text, tokens or 0)

    def release(self, session: str) -> None:
        """The server manages its own cache."""

    async def _check_that_it_samples(self, request: Request) -> None:
        """A server that stays greedy, or reuses one seed, would make pass@k equal pass@1 with no sign of a fault."""
        for probe in Request(PROBE_PROMPT, PROBE_SAMPLING, 0), request:
            texts = set()
            for draw in range(PROBE_DRAWS):
                completion = await self._complete(replace(probe, seed=derive_seed("probe", draw)))
                texts.add(completion.choices[0].text)
                if len(texts) > 1:
                    self._samples = True
                    return
        raise UserError(
            f"{self._client.url} does not sample: {PROBE_DRAWS} seeds gave the same reply; "
            "turn sampling on in the server, or use another, such as vLLM or llama.cpp"
        )

    async def _complete(self, request: Request) -> _Completion:
        if request.images:
            # Converting a screenshot would hold up every other episode.
            body = await asyncio.to_thread(chat_body, self._name, request)
        else:
            body = chat_body(self._name, request)
        if self._refused:
            self._check_dispensable(request.sampling)
            body = {field: value for field, value in body.items() if field not in self._refused}
        headers = None
        if self._replicas > 1 and request.session:
            headers = {"X-data-parallel-rank": str(derive_seed(request.session) % self._replicas)}
        try:
            completion = await self._client.post("chat/completions", body, _Completion, headers)
        except RefusedError as error:
            named = {field for field in _BEYOND_OPENAI | _LLAMA_CPP_ONLY if field in body and field in str(error)}
            if not named:
                raise
            self._refused |= named
            return await self._complete(request)
        if completion.model not in self._names_seen:
            # llama.cpp answers to any name, so a wrong one would otherwise go unnoticed.
            self._names_seen.add(completion.model)
            note(f"{self._client.url} answers requests for {self._name!r} with {completion.model!r}")
        return completion

    def _check_dispensable(self, sampling: Sampling) -> None:
        refused = self._refused & _BEYOND_OPENAI
        asked = {"top_k": sampling.top_k != 0, "repetition_penalty": sampling.repetition_penalty != 1}
        if needed := sorted(field for field in refused if asked.get(field)):
            raise UserError(f"{self._client.url} refuses {', '.join(needed)}; turn that off or use another server")
        if refused and sampling.temperature and not self._defaults_allowed:
            raise UserError(
                f"{self._client.url} refuses {', '.join(sorted(refused))}, so it may sample with hidden values of its "
                "own; use vLLM or llama.cpp, or set serving.allow_server_defaults=true if it has none"
            )
