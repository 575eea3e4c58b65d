"""The real command against a server that misbehaves, and killed as it runs."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from random import Random

import psutil
import pytest
from aiohttp import web

from tests.stand_in import is_running, stand_in, wait_until
from wmaudit.records import Episode
from wmaudit.store.files import read_records

KEY = "sk-not-a-real-key"
ALFWORLD = ["--env", "alfworld", "--split", "generated_test", "--tasks", 24, "--rollouts", 4, "--max-steps", 6]


def arguments(url, out, *more):
    return ["rollout", "--model", "m", "--server", url, "--out", out, *more]


def start(*words):
    command = [sys.executable, "-m", "wmaudit", *map(str, words)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def logged(out):
    episodes = [episode for log in out.rglob("episodes.jsonl") for episode in read_records(log, Episode)]
    return sorted(episodes, key=lambda episode: (episode.task_id, episode.sample))


def test_faults_and_kills_change_no_result(tmp_path, cli):
    rng, thrown = Random(0), Counter()

    async def misbehave(request, _):
        if rng.random() >= 0.2:
            return None
        fault = rng.choice(["429", "500", "hang", "cut", "malformed"])
        thrown[fault] += 1
        if fault == "hang":
            await asyncio.sleep(60)
        if fault == "cut":
            request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n{"choices": [')
            request.transport.close()
        status = int(fault) if fault.isdigit() else 200
        return web.Response(status=status, text='{"choices": [{}]}', headers={"Retry-After": "0"})

    with stand_in() as server:
        calm = cli(*arguments(server.url, tmp_path / "calm", *ALFWORLD))
    out = tmp_path / "disturbed"
    with stand_in(misbehave) as server:
        words = arguments(server.url, out, *ALFWORLD, "--set", "serving.timeout_s=1", "--set", "serving.concurrency=16")
        for _ in range(3):
            target = len(logged(out)) + 12
            with start(*words) as process:
                wait_until(lambda: len(logged(out)) >= target or process.poll() is not None)  # noqa: B023
                process.kill()
            assert process.returncode == -signal.SIGKILL
        disturbed = cli(*words)
    assert (calm.returncode, disturbed.returncode) == (0, 0), calm.stderr + disturbed.stderr
    assert len(thrown) == 5 and len(logged(tmp_path / "calm")) == 96
    assert [episode for episode in logged(out) if not episode.error] == logged(tmp_path / "calm")


def test_an_outage_is_counted_and_resumed_and_its_key_is_not_saved(tmp_path, cli):
    down = True

    async def fail_after_a_while(request, _):
        failing = down and len(server.bodies) > 400
        return web.Response(status=500, text=request.headers["Authorization"]) if failing else None

    with stand_in(fail_after_a_while) as server:
        words = arguments(
            server.url, tmp_path, *ALFWORLD, "--set", "serving.retries=1", "--set", "serving.concurrency=8"
        )
        broken = cli(*words, env=os.environ | {"WMAUDIT_API_KEY": KEY})
        finished = sum(not episode.error for episode in logged(tmp_path))
        down = False
        resumed = cli(*words)
    assert broken.returncode == 1 and 0 < finished < 96
    assert str(96 - finished) in broken.stderr.splitlines()[-1]
    assert resumed.returncode == 0 and sum(not episode.error for episode in logged(tmp_path)) == 96
    saved = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert "Bearer [key]" in saved and KEY not in saved + broken.stdout + broken.stderr


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_child_process(tmp_path, number):
    async def stall(*_):
        await asyncio.sleep(300 if len(server.bodies) > 3 else 0)

    scienceworld = ["--env", "scienceworld", "--split", "test", "--task", "boil/29", "--rollouts", 2]
    with stand_in(stall) as server, start(*arguments(server.url, tmp_path, *scienceworld)) as process:
        wait_until(lambda: len(server.bodies) > 3 or process.poll() is not None)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        errors = process.communicate()[1]
    assert children and process.returncode and "Traceback" not in errors
    wait_until(lambda: not any(map(is_running, children)), timeout_s=0 if number == signal.SIGINT else 60)
