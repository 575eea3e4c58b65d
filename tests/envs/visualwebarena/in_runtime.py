"""Run by the runtime's Python: score answers and parse commands with the benchmark's own code."""

import json
import sys
from pathlib import Path

worker, scratch = sys.argv[1], Path(sys.argv[2])
sys.path.append(worker)

import upstream  # noqa: E402
from visualwebarena.browser_env import ActionParsingError  # noqa: E402
from visualwebarena.evaluation_harness.helper_functions import PseudoPage  # noqa: E402


def parsed(command):
    try:
        return repr(upstream.create_id_based_action(command))
    except ActionParsingError:
        return None


job = json.loads((scratch / "job.json").read_text())
upstream.judge[:] = job["judge"]
results = {
    "scores": {
        name: upstream.score(config, answer, PseudoPage(None, url), scratch)
        for name, (config, answer, url) in job["answers"].items()
    },
    "actions": {command: parsed(command) for command in job["commands"]},
}
(scratch / "results.json").write_text(json.dumps(results))
