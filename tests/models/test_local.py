import asyncio

import pytest

from tests.tiny import save_tiny_checkpoint, tiny_tokenizer
from wmaudit.errors import ContextLimitError, UserError
from wmaudit.models.interface import ModelRef, Request, Sampling
from wmaudit.models.loading import encode_prompts, load_model, load_tokenizer
from wmaudit.models.local import LocalModel
from wmaudit.models.settings import Serving


@pytest.fixture(scope="module")
def ref(tmp_path_factory):
    return ModelRef(str(save_tiny_checkpoint(tmp_path_factory.mktemp("tiny"), max_position_embeddings=64)))


def test_a_model_never_fetches_kernels_from_the_hub(ref):
    assert not load_model(ref).train().use_kernels


def ask(ref, requests, together):
    async def main():
        async with LocalModel(ref, Serving()) as model:
            if together:
                return await asyncio.gather(*map(model.generate, requests), return_exceptions=True)
            return [await model.generate(request) for request in requests]

    return asyncio.run(main())


def test_a_reply_depends_on_its_seed_and_not_on_the_batch(ref):
    requests = [Request("go to desk 1", Sampling(max_tokens=4 + seed % 2), seed) for seed in range(6)]
    together = ask(ref, requests, together=True)
    assert together == ask(ref, requests, together=False)
    assert len({reply.text for reply in together}) == 6


def test_only_the_overlong_request_hits_the_context_limit(ref):
    requests = [Request(prompt, Sampling(max_tokens=8), 0) for prompt in ("go", "go to desk 1 " * 20)]
    short, long = ask(ref, requests, together=True)
    assert short.tokens > 0
    assert isinstance(long, ContextLimitError)


@pytest.mark.parametrize("name", [None, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_remembered_pieces_encode_as_the_whole_text_does(name):
    tokenizer = load_tokenizer(ModelRef(name)) if name else tiny_tokenizer()
    prompts = ["", " desk 1 <action> go to desk 1</action>\n\n<next_state>é ☃ </next_state> ", "a<|im_end|> </s>b"]
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    whole = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    assert encode_prompts(tokenizer, prompts) == whole


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(UserError, match="cannot load the model"):
        LocalModel(ModelRef(str(tmp_path)), Serving())
