"""An OpenAI-compatible chat server with no model, so that only the harness takes time. It prints its port."""

import json
import socket
import zlib
from typing import Any

from aiohttp import web

LIST_MARK = "Admissible actions: "
REASONING = "I should work out where the object is most likely to be, and then go there and look. " * 4


def completion(body: dict[str, Any]) -> dict[str, Any]:
    """A reply that depends on the prompt and the seed alone, as a sampled model's does."""
    prompt = body["messages"][0]["content"]
    _, listed, rest = prompt.rpartition(LIST_MARK)
    actions = rest.partition("\n")[0].split(", ") if listed else ["look around", "inventory", "wait1"]
    draw = zlib.crc32(f"{body['seed']}{prompt}".encode())
    text = f"<think>{REASONING}{draw}</think><action>{actions[draw % len(actions)]}</action>"
    return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": {"completion_tokens": 90}}


async def answer(request: web.Request) -> web.Response:
    return web.json_response(completion(json.loads(await request.read())))


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=1024, print=None, access_log=None)
