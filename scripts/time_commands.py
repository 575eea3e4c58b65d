"""Time each interface on a finished ALFWorld run, as a whole process: python scripts/time_commands.py RUN

The inputs are the run's own records, so a larger run times them at a larger size. The run's report is written again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from wmaudit.results.sources import run_source
from wmaudit.store.files import write_records
from wmaudit.store.run import Run

COMPARE = "import pandas, wmaudit; wmaudit.compare(pandas.read_csv('episodes.csv', low_memory=False))"
PASS_AT_K = """import evaluate, json
evaluate.load('wmaudit/pass_at_k').compute(predictions=json.load(open('outcomes.json')), k=[1, 4])"""
JUDGE = """import evaluate, json
evaluate.load('wmaudit/prediction_judge').compute(**json.load(open('cases.json')), judge='rules')"""


def write_inputs(run: Run, folder: Path) -> None:
    rows: pd.DataFrame = run_source(run).rows
    rows.to_csv(folder / "episodes.csv", index=False)
    outcomes = rows.groupby(["condition", "seed", "task_id"], dropna=False)["success"].agg(list)
    (folder / "outcomes.json").write_text(json.dumps([list(map(int, task)) for task in outcomes]))
    predictions = [row for arm in run.manifest.arms if arm.predictions for row in run.predictions(arm)]
    write_records(folder / "predictions.jsonl", predictions)
    fields = {
        "predictions": "prediction", "references": "target", "tasks": "goal", "observations": "observation",
        "actions": "action",
    }  # fmt: skip
    cases = {name: [getattr(row, field) or "" for row in predictions] for name, field in fields.items()}
    (folder / "cases.json").write_text(json.dumps(cases))
    print(f"{len(rows):,} episodes, {len(outcomes):,} lists of outcomes, {len(predictions):,} predictions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    run = str(parser.parse_args().run.resolve())
    commands = {
        "--help": ["--help"],
        "doctor": ["doctor"],
        "run --dry-run": ["run", run, "--dry-run"],
        "report": ["report", run],
        "run, repeated": ["run", run],
        "compare RUN": ["compare", run],
        "compare FILE": ["compare", "episodes.csv"],
        "judge": ["judge", "predictions.jsonl", "--env", "alfworld"],
        "publish --to": ["publish", run, "--to", "."],
    }
    cases = {name: ["-m", "wmaudit", *arguments] for name, arguments in commands.items()}
    cases |= {"wmaudit.compare": ["-c", COMPARE], "pass_at_k": ["-c", PASS_AT_K], "prediction_judge": ["-c", JUDGE]}
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Run(run), Path(scratch))
        for name, arguments in cases.items():
            started = time.perf_counter()
            # -P keeps the staged `wmaudit` folder from standing in for the package.
            subprocess.run([sys.executable, "-P", *arguments], cwd=scratch, stdout=subprocess.DEVNULL, check=True)
            print(f"{name:20}{time.perf_counter() - started:7.2f} s", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    main()
