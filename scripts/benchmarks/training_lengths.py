"""The GRPO cases at shorter and longer prompts. They stand apart because the stock trainer takes minutes on them."""

from functools import partial

from benchmarks.training import grpo

grpo_update_400 = partial(grpo, prompt_tokens=400, generates=False)
grpo_update_1500 = partial(grpo, prompt_tokens=1500, generates=False)
grpo_step_400 = partial(grpo, prompt_tokens=400, generates=True)
grpo_step_1500 = partial(grpo, prompt_tokens=1500, generates=True)
