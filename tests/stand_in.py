"""A loopback server whose every reply a test controls, and ways to watch processes."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
from aiohttp import web

from scripts.benchmarks.instant_server import completion


@contextmanager
def stand_in(interfere=None):
    """`interfere(request, body)` may return a response in place of the sampled one."""
    seen = SimpleNamespace(bodies=[], headers=[])

    async def handle(request):
        body = await request.json()
        seen.bodies.append(body)
        seen.headers.append(request.headers)
        response = await interfere(request, body) if interfere else None
        return web.json_response(completion(body)) if response is None else response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle)
    runner, loop = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1), asyncio.new_event_loop()
    listener = socket.create_server(("127.0.0.1", 0))
    seen.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener, backlog=1024).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield seen
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
