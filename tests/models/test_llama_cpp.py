"""A real server with a real model: llama.cpp with SmolLM2-135M-Instruct, converted here from the Hub's weights."""

import asyncio
import json
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import gguf
import numpy as np
import pytest
import safetensors
from huggingface_hub import hf_hub_download

from tests.stand_in import wait_until
from tests.tiny import save_noise
from wmaudit.errors import ContextLimitError, UserError
from wmaudit.models.backends import open_model
from wmaudit.models.interface import ModelRef, Request, Sampling
from wmaudit.models.settings import Serving
from wmaudit.records import Episode
from wmaudit.store.files import read_records

MODEL, CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 1024

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")


def write_gguf(path):
    def read(name):
        return Path(hf_hub_download(MODEL, name)).read_bytes()

    config, tokenizer, chat = (json.loads(read(f"{n}.json")) for n in ("config", "tokenizer", "tokenizer_config"))
    layers, heads, kv_heads = (config[f"num_{n}"] for n in ("hidden_layers", "attention_heads", "key_value_heads"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in safetensors.deserialize(read("model.safetensors")):
        stored = np.frombuffer(tensor["data"], np.uint8)
        values = gguf.dequantize(stored, gguf.GGMLQuantizationType.BF16).reshape(tensor["shape"])
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring dimensions of a head, where transformers pairs its two halves.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    weights = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(weights)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT} --parallel 1 --threads 1 --alias {MODEL}".split()

    def ready():
        assert server.poll() is None, "llama-server stopped"
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health", timeout=5):
            return True

    with subprocess.Popen(["llama-server", "--model", weights, *command], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(ready)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            weights.unlink()


def ask(url, *requests):
    async def run():
        async with open_model(ModelRef(MODEL), Serving(server=url)) as model:
            return [(await model.generate(request)).text for request in requests]

    return asyncio.run(run())


def test_seeds_and_sampling_parameters_take_effect(url):
    def request(seed, **sampling):
        return Request("What is the capital of France?", Sampling(max_tokens=8, **sampling), seed)

    seeds = [2**62 + 1, 2**62 + 1, 2**62 + 2]
    greedy, narrow, *hot = ask(
        url, request(0, temperature=0), request(1, temperature=3, top_k=1), *(request(s, temperature=3) for s in seeds)
    )
    assert "Paris" in greedy and narrow == greedy
    assert hot[0] == hot[1] != hot[2]


def test_its_overflow_error_is_a_context_limit(url):
    with pytest.raises(ContextLimitError):
        ask(url, Request("word " * 2 * CONTEXT, Sampling(temperature=0), 0))


def test_its_refusal_of_images_names_the_cause(url, tmp_path):
    with pytest.raises(UserError, match="takes no images"):
        ask(url, Request("What is this?", Sampling(temperature=0), 0, images=(save_noise(tmp_path / "page.png"),)))


@pytest.mark.parametrize(("env", "split"), [("alfworld", "generated_test"), ("scienceworld", "test")])
def test_it_plays(url, cli, tmp_path, env, split):
    if env == "scienceworld" and not shutil.which("java"):
        pytest.skip("Java is not installed")
    sizes = ["--tasks", 1, "--rollouts", 2, "--max-steps", 2, "--max-tokens", 12, "--regime", "nolist"]
    done = cli("rollout", "--env", env, "--split", split, "--model", MODEL, "--server", url, "--out", tmp_path, *sizes)
    assert done.returncode == 0, done.stderr
    first, second = read_records(next(tmp_path.rglob("episodes.jsonl")), Episode)
    assert first.turns == second.turns == 2 and first.steps != second.steps
    assert all(0 < step.tokens <= 12 for step in first.steps + second.steps)
