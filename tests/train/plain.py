"""The protocol's losses of one response, written plainly and apart from the package's code."""

import torch
from PIL import Image


class Seen(list):
    """A prompt as transformers' own processor makes it of a message."""

    def __init__(self, processor, text, images, system="", **options):
        parts = [{"type": "text", "text": text}, *({"type": "image", "image": Image.open(path)} for path in images)]
        chat = [{"role": "system", "content": [{"type": "text", "text": system}]}] if system else []
        inputs = processor.apply_chat_template(
            [*chat, {"role": "user", "content": parts}], add_generation_prompt=True, tokenize=True, return_dict=True,
            return_tensors="pt", processor_kwargs=options,
        )  # fmt: skip
        super().__init__(inputs.pop("input_ids")[0].tolist())
        self.pixels = {name: value for name, value in inputs.items() if name != "attention_mask"}


def log_probs(model, prompt, response):
    """A prompt with images has `pixels`: the rest of its processor's output."""
    tokens, pixels = torch.tensor([[*prompt, *response]]), dict(getattr(prompt, "pixels", {}))
    if "mm_token_type_ids" in pixels:
        pixels["mm_token_type_ids"] = (tokens == model.config.image_token_id).int()
    logits = model(tokens.to(model.device), **pixels).logits[0]
    return logits[len(prompt) - 1 : -1].float().log_softmax(-1)


def sampled(distributions, response):
    return distributions[range(len(response)), list(response)]


def grpo_loss(policy, base, prompt, response, advantage, kl=0.01, entropy=0.001):
    distributions = log_probs(policy, prompt, response)
    log_p = sampled(distributions, response)
    ratio = torch.exp(log_p - log_p.detach())
    surrogate = torch.maximum(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.2))
    if advantage < 0:
        surrogate = surrogate.clamp(max=-3 * advantage)
    d = (sampled(log_probs(base, prompt, response), response).detach() - log_p).clamp(-20, 20)
    k3 = (d.exp() - d - 1).clamp(-10, 10)
    return (surrogate - entropy * torch.distributions.Categorical(logits=distributions).entropy() + kl * k3).mean()


def opsd_loss(policy, base, prompt, teacher_prompt, response, mask, alpha=0.5):
    student = log_probs(policy, prompt, response).exp()
    teacher = log_probs(base, teacher_prompt, response).exp().detach()

    def kl(p, q):
        return (p * (p / q).log()).sum(-1)

    mixture = (1 - alpha) * student + alpha * teacher
    special = {0: kl(teacher, student), 1: kl(student, teacher)}
    divergence = special.get(alpha, (1 - alpha) * kl(student, mixture) + alpha * kl(teacher, mixture))
    return (divergence * divergence.new_tensor(mask)).sum() / max(1, sum(mask))


def sft_loss(policy, prompt, response):
    return -sampled(log_probs(policy, prompt, response), response).mean()


def flat(tensors):
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors])


def relative_error(ours, expected):
    return float((ours - expected).norm() / expected.norm())
