import os
import resource
import subprocess
import sys
import time

import psutil

from tests.pipeline.small import SMALL, options, results, wmaudit


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the run ended before it could be killed"
        time.sleep(0.02)


def test_workers_die_with_a_killed_run_and_resuming_gives_the_same_results(run, finished):
    for stage in "train", "rollout", "predict", "judge":
        (run / "artefacts" / stage).rename(run / f"lost-{stage}")
    command = [sys.executable, "-m", "wmaudit", "evaluate", run, *options("jobs.workers=2", "conditions=base,coin")]
    with subprocess.Popen(command) as process:
        wait_for(lambda: any(run.glob("artefacts/predict/*/done.json")), process)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(workers) >= 2
    _, alive = psutil.wait_procs(workers, timeout=3)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)

    wmaudit("evaluate", run)
    assert results(run) == {arm: results(finished)[arm] for arm in ("base", "coin-s0")}


def test_a_run_that_is_killed_in_every_stage_keeps_its_finished_work_and_its_results(finished, tmp_path):
    out, kept = tmp_path / "run", {}
    arguments = ["run", "quick", "--out", out, *SMALL]
    for begun in "collect/*", "pretrain/*", "train/mis*", "rollout/mis*", "judge/*", "analyze/probes*":
        with subprocess.Popen([sys.executable, "-m", "wmaudit", *arguments]) as process:
            wait_for(lambda begun=begun: any(out.glob(f"artefacts/{begun}")), process)
            process.kill()
        kept = {done: done.stat().st_mtime_ns for done in out.glob("artefacts/*/*/done.json")} | kept

    wmaudit(*arguments)
    assert kept and all(done.stat().st_mtime_ns == written for done, written in kept.items())
    assert results(out) == results(finished)
    assert (out / "report" / "index.html").exists()


def test_a_full_disk_is_one_line_and_the_run_resumes(finished, tmp_path, cli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    full = cli("collect", "quick", "--out", tmp_path, *SMALL, preexec_fn=limit_file_size, env=environment)
    assert full.returncode == 1
    assert "File too large" in full.stderr and "Traceback" not in full.stderr

    wmaudit("collect", "quick", "--out", tmp_path, *SMALL)
    [resumed], [undisturbed] = (folder.glob("artefacts/data/*/train.jsonl") for folder in (tmp_path, finished))
    assert resumed.read_bytes() == undisturbed.read_bytes()
