"""The trainer of every condition, and the only module that touches TRL's or the Trainer's private names.

TRL supplies the loop, optimiser, LoRA, vLLM, checkpoints and trackers. One batch of its loop is one whole update,
which `Step` computes.
"""

import math
from collections import Counter
from functools import cached_property
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import get_peft_model
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy
from torch.utils.data import DataLoader
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer
from trl.models.utils import prepare_fsdp

from wmaudit.errors import UserError, import_extra
from wmaudit.models.attention import supports_custom_attention
from wmaudit.models.decoder import Decoder
from wmaudit.models.interface import ModelRef, Sampling
from wmaudit.models.loading import context_length, load_model, load_tokenizer, stop_token_ids
from wmaudit.models.vision import EncodedPrompt, VisualPrompt, image_token_ids
from wmaudit.seeding import derive_seed
from wmaudit.train.checkpoints import Checkpoints
from wmaudit.train.hardware import compute_dtype, has_gpu, uses_vllm
from wmaudit.train.memory import checkpoints_activations
from wmaudit.train.rows import Rows
from wmaudit.train.scoring import Scorer
from wmaudit.train.settings import TrainingJob
from wmaudit.train.step import Step
from wmaudit.train.trained import freeze_tower, lora_config, tower_of
from wmaudit.train.update import FILLER, Updater


class ConditionTrainer(GRPOTrainer):
    model: Any

    def __init__(self, job: TrainingJob) -> None:
        self._job, settings = job, job.settings
        self._source, self._dtype = ModelRef(job.model, job.revision), compute_dtype(settings)
        tokenizer = load_tokenizer(self._source)
        # A step of 1e-6 would be lost in bf16, so whatever is trained is fp32. PEFT sees to that for its adapters.
        self._policy = model = load_model(self._source, self._dtype if settings.lora_rank else torch.float32, "cpu")
        freeze_tower(model)
        self._stop_ids = stop_token_ids(model, tokenizer)
        context = context_length(model)
        self.rows = Rows(job, tokenizer, self._stop_ids, context)

        super().__init__(
            model,
            # TRL insists on a reward and a dataset. Neither is read.
            reward_funcs=lambda **_: [],
            train_dataset=Dataset.from_dict({"prompt": [""]}),
            args=self._arguments(context),
            processing_class=tokenizer,
            peft_config=lora_config(model, settings.lora_rank) if settings.lora_rank else None,
        )
        self.remove_callback(PrinterCallback)
        self.checkpoints = Checkpoints(job.out, settings.checkpoint_steps, self.accelerator)
        self.add_callback(self.checkpoints)
        if self.is_deepspeed_enabled or self.is_fsdp_enabled != self.accelerator.is_fsdp2:
            raise UserError("training runs under DDP or FSDP2 only; start from a config in scripts/accelerate")
        if self.is_fsdp_enabled and self.rows.visual and not supports_custom_attention(model):
            # A rank that has no row left would skip the tower, while the others wait for its shards.
            raise UserError(
                f"{model.config.model_type} cannot train on images under FSDP; set lora_rank, or use the ddp config"
            )
        if self.is_fsdp_enabled:
            policy = MixedPrecisionPolicy(param_dtype=self._dtype, reduce_dtype=torch.float32)
            self.accelerator.state.fsdp_plugin.mixed_precision_policy = policy

    def _arguments(self, context: int) -> GRPOConfig:
        job, settings, config = self._job, self._job.settings, self._policy.config.get_text_config()
        longest = settings.max_prompt_tokens + settings.max_response_tokens
        arguments = GRPOConfig(
            output_dir=str(job.out),
            run_name=job.label,
            seed=derive_seed("weights", job.seed) % 2**31,
            max_steps=self.rows.steps,
            learning_rate=settings.learning_rate,
            lr_scheduler_type="constant",
            weight_decay=settings.weight_decay,
            max_grad_norm=settings.max_grad_norm,
            num_generations=settings.group_size,
            # Only vLLM reads this, as the most sequences that it may run at once.
            per_device_train_batch_size=settings.prompts_per_step * settings.group_size,
            disable_dropout=True,
            beta=0.0,  # Else TRL would load a reference model of its own, in fp32.
            bf16=False,
            use_cpu=not has_gpu(),
            activation_checkpointing=checkpoints_activations(settings, config.num_hidden_layers, config.hidden_size),
            ddp_broadcast_buffers=False,
            ddp_find_unused_parameters=not supports_custom_attention(self._policy),
            ignore_data_skip=True,
            save_strategy="no",
            logging_steps=1,
            logging_nan_inf_filter=False,
            disable_tqdm=True,
            report_to=list(settings.report_to) or "none",
            use_vllm=uses_vllm(settings),
            vllm_mode="colocate",
            vllm_enable_sleep_mode=True,
            vllm_gpu_memory_utilization=settings.vllm_memory,
            vllm_max_model_length=min(longest, context),
            vllm_importance_sampling_correction=False,
        )
        # The recipe alone sets the precision, and `Scorer` applies it.
        arguments.mixed_precision = "no"
        # One process drives one GPU, however many it can see.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        return arguments

    def _get_output_dir(self, trial: Any) -> str:
        return str(self.checkpoints.folder)

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        """Under the weights' names in memory. The Trainer would write the Hub's, and then not find them on resuming."""
        if self._job.settings.lora_rank:
            super()._save(output_dir, state_dict)
        elif self.args.should_save:
            self.model.save_pretrained(output_dir, state_dict=state_dict, save_original_format=False)

    def _send_telemetry(self) -> None:
        """Training reports to no one but the user's own trackers."""

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """TRL would write a card for GRPO beside every checkpoint."""

    def get_decay_parameter_names(self, model: Any) -> list[str]:
        """The protocol decays every weight, where the Trainer would spare norms and biases."""
        return [name for name, _ in model.named_parameters()]

    def get_train_dataloader(self) -> DataLoader[Any]:
        """Empty batches that only drive the loop. The step's number selects its rows, so resuming replays nothing."""
        return DataLoader([{}] * self.rows.steps, batch_size=None)  # type: ignore[arg-type]

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        model.train()
        number, accelerator = self.state.global_step + 1, self.accelerator
        rows = self.rows.of_step(number)[accelerator.process_index :: accelerator.num_processes]
        log: Counter[str] = Counter()
        for share in gather_object([self.step.run(number, rows)]):
            log.update(share)
        loss = log.pop("loss")
        self._metrics["train"].update({name: [value] for name, value in log.items()})
        return torch.tensor(loss, device=accelerator.device)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Runs after each update and before its checkpoint, so diverged weights are never saved."""
        if not math.isfinite(logs.get("loss", 0) + logs.get("grad_norm", 0)):
            raise UserError(
                f"{self._job.label}: training diverged at step {self.state.global_step}; lower learning_rate"
            )
        super().log(logs, start_time)

    @cached_property
    def step(self) -> Step:
        """Built at the first step, when the model is wrapped and on its device."""
        policy = Scorer(self._policy, self._dtype, self.model_wrapped)
        if self._job.settings.lora_rank:
            base = Scorer(self._policy, self._dtype, self.model, self.model.disable_adapter)
            if self.is_fsdp_enabled:
                # FSDP takes its gradients' dtype from what is trained in the first pass. In the base's, nothing is.
                policy.collect(FILLER, lambda logits, _: logits)
                # Sampling reads shards, and without a backward pass some modules stay whole.
                for module in self.model.modules():
                    if isinstance(module, FSDPModule):
                        module.reshard()
        elif self.is_fsdp_enabled:
            base = Scorer(prepare_fsdp(load_model(self._source, self._dtype, "cpu"), self.accelerator), self._dtype)
        else:
            base = Scorer(self._load_frozen(), self._dtype)
        updater = Updater(policy, base, self._job.settings, self.accelerator)
        generate = self._generate_with_vllm if self.use_vllm else self._generate_locally
        tower = None
        if self.rows.visual and supports_custom_attention(self._policy):
            # A copy of its own, because ranks encode different numbers of images and so cannot gather shards for it.
            tower = tower_of(load_model(self._source, self._dtype, "cpu")).to(self.accelerator.device)
        return Step(self._job, self.rows, self.processing_class, generate, updater, tower)

    def _load_frozen(self) -> Any:
        return load_model(self._source, self._dtype, self.accelerator.device).requires_grad_(False)

    @cached_property
    def _replica(self) -> Any:
        """A whole copy to sample from. Sharded ranks could not sample apart, since they finish at different times."""
        model, rank = self._load_frozen(), self._job.settings.lora_rank
        return get_peft_model(model, lora_config(model, rank)).get_base_model() if rank else model

    @torch.no_grad()
    def _generate_locally(self, prompts: list[list[int]], seeds: list[int]) -> list[list[int]]:
        model, settings = self._policy, self._job.settings
        if self.is_fsdp_enabled:
            model = self._replica
            for whole, sharded in zip(model.parameters(), self._policy.parameters(), strict=True):
                if sharded.requires_grad:
                    whole.copy_(sharded.full_tensor())
        model.eval()
        with torch.autocast(model.device.type, self._dtype, enabled=self._dtype != torch.float32):
            decoder = Decoder(model, self._stop_ids, settings.cache_gb)
            responses = decoder.generate(prompts, seeds, Sampling(max_tokens=settings.max_response_tokens))
        self._policy.train()
        return responses

    def _generate_with_vllm(self, prompts: list[list[int]], seeds: list[int]) -> list[list[int]]:
        """TRL's own `generate` has one seed for the whole batch, so only its engine and weight transfer are used."""
        vllm, engine = import_extra("vllm", "vllm"), self.vllm_generation
        engine.sync_weights()
        engine.llm.wake_up(tags=["kv_cache"])
        options = Sampling(max_tokens=self._job.settings.max_response_tokens).model_dump()
        if banned := image_token_ids(self._policy):
            options["logit_bias"] = dict.fromkeys(banned, -100.0)
        outputs = engine.llm.generate(
            list(map(_vllm_prompt, prompts)),
            [
                vllm.SamplingParams(**options, seed=seed, stop_token_ids=self._stop_ids, detokenize=False)
                for seed in seeds
            ],
            use_tqdm=False,
        )
        engine.sleep()
        for prompt, output in zip(prompts, outputs, strict=True):
            if (length := len(output.prompt_token_ids)) != len(prompt):
                raise UserError(f"vLLM makes {length} tokens of a prompt of {len(prompt)}; set generation = 'local'")
        return [list(output.outputs[0].token_ids) for output in outputs]


def _vllm_prompt(prompt: list[int]) -> dict[str, Any]:
    if not isinstance(prompt, VisualPrompt | EncodedPrompt):
        return {"prompt_token_ids": prompt}
    source = prompt.source
    images = {"multi_modal_data": {"image": source.images}, "mm_processor_kwargs": source.options}
    return {"prompt_token_ids": source.tokens, **images}
