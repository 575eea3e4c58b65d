import random

import pytest
import torch
from accelerate import Accelerator
from peft import get_peft_model

from tests.tiny import DEVICE, tiny_model
from tests.train import plain
from wmaudit.train import scoring
from wmaudit.train.objectives import grpo_terms
from wmaudit.train.packing import Group, Packed, Response, merge_identical, micro_batches
from wmaudit.train.scoring import Scorer
from wmaudit.train.settings import TrainSettings
from wmaudit.train.trained import lora_config
from wmaudit.train.update import Updater

# The last two take the plain path: one has a window, and the other changes its logits after the head.
ARCHITECTURES = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "mistral": {"sliding_window": 4},
    "gemma2": {"final_logit_softcapping": 2.0},
}


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    for name in ("CPU_CHUNK", "GPU_CHUNK"):
        monkeypatch.setattr(scoring, name, 330 * 7)


def ragged_groups(scale=1):
    draw = random.Random(0)

    def tokens(count):
        return [draw.randrange(330) for _ in range(count + (count - 1) * (scale - 1))]

    shapes = [(17, [5, 1, 12, 7]), (1, [3, 9]), (30, [6]), (2, [1, 1])]
    groups = [Group(tokens(p), [Response(tokens(r), draw.gauss()) for r in rs], tokens(p + 4)) for p, rs in shapes]
    groups[0].responses.append(Response(groups[0].responses[0].tokens, 1.5))
    return groups


def plain_loss(objective, policy, base, group, response, settings):
    if objective == "grpo":
        weights = settings.kl, settings.entropy
        return plain.grpo_loss(policy, base, group.prompt, response.tokens, response.advantage, *weights)
    if objective == "opsd":
        prompts, mask = (group.prompt, group.teacher_prompt), [1] * len(response.tokens)
        return plain.opsd_loss(policy, base, *prompts, response.tokens, mask, settings.opsd_alpha)
    return plain.sft_loss(policy, group.prompt, response.tokens)


def compare(objective, architecture, checkpointing=False, **settings):
    settings = TrainSettings(kl=0.3, entropy=0.2, **settings)
    policy, base = (tiny_model(architecture, seed=seed, **ARCHITECTURES[architecture]) for seed in (0, 1))
    groups = ragged_groups()
    losses = [plain_loss(objective, policy, base, g, response, settings) for g in groups for response in g.responses]
    expected = torch.stack(losses).mean()
    gradient = plain.flat(torch.autograd.grad(expected, list(policy.parameters())))

    policy.to(DEVICE).train()
    if checkpointing:
        policy.activation_checkpointing_enable()
    scorer = Scorer(policy, torch.float32)
    merged = [Group(group.prompt, merge_identical(group.responses), group.teacher_prompt) for group in groups]
    updater = Updater(scorer, Scorer(base.to(DEVICE), torch.float32), settings, Accelerator())
    log = updater.backward(objective, merged, len(losses))

    assert scorer.shares_prompts == (architecture in ("llama", "qwen2"))
    assert log["loss"] == pytest.approx(expected.item(), rel=1e-5, abs=1e-5)
    assert plain.relative_error(plain.flat(weight.grad for weight in policy.parameters()), gradient) < 1e-5


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("objective", ["grpo", "opsd", "sft"])
def test_loss_and_gradient_match_the_plain_protocol(objective, architecture, checkpointing):
    compare(objective, architecture, checkpointing)


@pytest.mark.parametrize("budget", [1, 25, 60])
@pytest.mark.parametrize("objective", ["grpo", "opsd"])
def test_the_token_budget_changes_nothing(objective, budget):
    compare(objective, "qwen2", token_budget=budget)


@pytest.mark.parametrize("alpha", [0, 0.2, 1])
def test_opsd_at_other_mixtures(alpha):
    compare("opsd", "llama", opsd_alpha=alpha)


@pytest.mark.parametrize("lora_rank", [0, 4])
@pytest.mark.parametrize("objective", ["grpo", "opsd", "sft"])
def test_bf16_is_as_near_to_fp32_as_the_plain_protocol_in_bf16(objective, lora_rank, record_property):
    """Heads and sequences are long enough for several tiles of a GPU's attention kernel."""
    settings, groups = TrainSettings(kl=0.3, entropy=0.2), ragged_groups(scale=12)
    policy, base = (tiny_model("qwen2", seed=seed, head_dim=128, initializer_range=0.1).to(DEVICE) for seed in (0, 1))
    if lora_rank:
        adapters = lora_config(policy, lora_rank)
        adapters.init_lora_weights = False
        get_peft_model(policy, adapters)
    trained = [weight for weight in policy.parameters() if weight.requires_grad]

    def plain_gradient(in_bf16):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=in_bf16):
            losses = [plain_loss(objective, policy, base, g, each, settings) for g in groups for each in g.responses]
        loss = torch.stack(losses).mean()
        return loss.item(), plain.flat(torch.autograd.grad(loss, trained))

    (loss, exact), (_, rounded) = plain_gradient(False), plain_gradient(True)
    policy.train().activation_checkpointing_enable()
    updater = Updater(Scorer(policy, torch.bfloat16), Scorer(base, torch.bfloat16), settings, Accelerator())
    log = updater.backward(objective, groups, sum(len(group.responses) for group in groups))
    ours, theirs = (plain.relative_error(each, exact) for each in (plain.flat(w.grad for w in trained), rounded))
    record_property("gradient_errors", (ours, theirs))
    assert log["loss"] == pytest.approx(loss, rel=0.01, abs=0.001)
    assert ours < min(1.5 * theirs, 0.05)


def test_k3_is_clamped_and_then_has_no_gradient():
    logits = torch.tensor([[0.0, -30.0]], requires_grad=True)
    terms = grpo_terms(logits, torch.tensor([1]), torch.zeros(1), torch.zeros(1), kl_weight=1, entropy_weight=0)
    terms["loss"].backward()
    assert terms["kl"].item() == 10
    assert not logits.grad.any()


def test_a_packed_row_holds_each_prompt_once():
    packed = Packed([Group([1, 2, 3], [Response([4, 5]), Response([6])]), Group([7, 8], [Response([9])])], "cpu")
    assert packed.input_ids.tolist() == [[1, 2, 7, 3, 4, 3, 8]]
    assert packed.position_ids.tolist() == [[0, 1, 0, 2, 3, 2, 1]]
    assert packed.scored == 4


def test_micro_batches_keep_to_the_budget_and_split_only_what_exceeds_it():
    small, large = Group([0] * 5, [Response([0] * 2)] * 2), Group([0] * 10, [Response([0] * 5)] * 3)
    batches = micro_batches([small, small, small, large], 20)
    assert [[group.size for group in batch] for batch in batches] == [[9, 9], [9], [20], [15]]
