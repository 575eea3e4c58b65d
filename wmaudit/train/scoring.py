"""Logits at response positions only, a chunk at a time, from a model in whatever wrapper trains it.

An architecture that packing cannot serve takes the plain path: one response at a time, through its own attention and
its own head.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from wmaudit.models.attention import custom_attention, prebuilt_kernels, supports_custom_attention
from wmaudit.models.vision import VisualPrompt, row_inputs
from wmaudit.train.objectives import Terms
from wmaudit.train.packing import Group, Packed, packed_attention, per_token

# Logits in one chunk. A CPU is fastest when they stay in its cache.
CPU_CHUNK, GPU_CHUNK = 2**22, 2**26

OnChunk = Callable[[Tensor, slice], Tensor]
"""Takes the logits of some response tokens, and which of the micro-batch's response tokens they are."""


class Scorer:
    def __init__(
        self,
        model: Any,
        dtype: torch.dtype,
        wrapped: Any = None,
        scope: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        """`model` is the transformers model; calls go to `wrapped` if there is one, inside `scope`."""
        self._model, self.wrapped, self._dtype, self._scope = model, wrapped or model, dtype, scope
        self.shares_prompts = supports_custom_attention(model)
        self.device: torch.device = model.device

    def active(self) -> AbstractContextManager[Any]:
        """Must span the backward pass too, which repeats the forward pass under activation checkpointing."""
        return custom_attention(self._model, packed_attention) if self.shares_prompts else prebuilt_kernels()

    @torch.no_grad()
    def collect(self, groups: Sequence[Group], on_chunk: OnChunk) -> Tensor:
        """What `on_chunk` gives for each response token."""
        with self.active():
            return self._forward(groups, on_chunk, _map_chunks)

    def total(self, groups: Sequence[Group], terms: Callable[[Tensor, slice], Terms]) -> Terms:
        """Each term's mean over a response, summed over responses. Call it, and `backward`, inside `active`."""
        weights = per_token(groups, lambda response: response.count / len(response.tokens), self.device)
        sums: Terms = {}

        def chunk_loss(logits: Tensor, rows: slice) -> Tensor:
            weighted = {name: (term * weights[rows]).sum() for name, term in terms(logits, rows).items()}
            sums.update({name: term.detach() + sums.get(name, 0) for name, term in weighted.items()})
            return weighted["loss"][None]

        loss = self._forward(groups, chunk_loss, _FusedHead.apply if torch.is_grad_enabled() else _map_chunks).sum()
        return {**sums, "loss": loss}

    def _forward(self, groups: Sequence[Group], on_chunk: OnChunk, head: Callable[..., Tensor]) -> Tensor:
        with self._scope(), torch.autocast(self.device.type, self._dtype, enabled=self._dtype != torch.float32):
            if not self.shares_prompts:
                return on_chunk(self._plain_logits(groups), slice(None))
            packed = Packed(groups, self.device)
            layer = self._model.get_output_embeddings()
            # The work is done inside the head's own call, because under FSDP its weight is whole only there.
            layer.forward = lambda hidden: head(hidden.squeeze(0).to(self._dtype), layer.weight, on_chunk)
            try:
                with row_inputs(self._model, packed.input_ids, packed.position_ids, packed.spans) as inputs:
                    return self.wrapped(**inputs, logits_to_keep=packed.scored, use_cache=False, packed=packed).logits
            finally:
                del layer.forward

    def _plain_logits(self, groups: Sequence[Group]) -> Tensor:
        (group,) = groups
        (response,) = group.responses
        tokens = torch.tensor([[*group.prompt, *response.tokens[:-1]]], device=self.device)
        can_skip = "logits_to_keep" in inspect.signature(type(self._model).forward).parameters
        options: dict[str, Any] = {"logits_to_keep": len(response.tokens)} if can_skip else {}
        if isinstance(group.prompt, VisualPrompt):
            options |= group.prompt.inputs(self._model, tokens.shape[1])
        return self.wrapped(input_ids=tokens, use_cache=False, **options).logits[0, -len(response.tokens) :]


def _chunks(hidden: Tensor, weight: Tensor) -> Iterator[slice]:
    size = max(1, (CPU_CHUNK if hidden.is_cpu else GPU_CHUNK) // len(weight))
    return (slice(start, start + size) for start in range(0, len(hidden), size))


def _map_chunks(hidden: Tensor, weight: Tensor, on_chunk: OnChunk) -> Tensor:
    weight = weight.to(hidden.dtype)
    return torch.cat([on_chunk(hidden[rows] @ weight.T, rows) for rows in _chunks(hidden, weight)])


class _FusedHead(torch.autograd.Function):
    """The summed loss of all chunks. Each is differentiated at once, so its logits are neither kept nor recomputed."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, chunk_loss: OnChunk) -> Tensor:
        hidden_grad = torch.empty_like(hidden)
        weight_grad = torch.zeros_like(weight, dtype=torch.float32) if weight.requires_grad else None
        weight, losses = weight.to(hidden.dtype), []
        for rows in _chunks(hidden, weight):
            logits = (hidden[rows] @ weight.T).requires_grad_()
            with torch.enable_grad():
                loss = chunk_loss(logits, rows)
            (grad,) = torch.autograd.grad(loss, logits)
            losses.append(loss.detach())
            hidden_grad[rows] = grad @ weight
            if weight_grad is None:
                continue
            if grad.dtype == weight_grad.dtype:
                weight_grad.addmm_(grad.T, hidden[rows])
            else:
                weight_grad += grad.T @ hidden[rows]
        ctx.save_for_backward(hidden_grad, weight_grad)
        return torch.cat(losses).sum(0, keepdim=True)

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if grad is None else grad * scale for grad in ctx.saved_tensors), None
