"""Time each interface on a finished ALFWorld run, as a whole process: python scripts/time_commands.py RUN

Most inputs are the run's own records, so a larger run times them at a larger size. The run's report is written again.
`--scale` multiplies the rest: the judge's cases, the collected rows and the episodes of `rollout`.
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

CASES, TASKS, ROWS, ROLLOUTS = 9000, 400, 3200, 8
COMPARE = "import pandas, wmaudit; wmaudit.compare(pandas.read_csv('episodes.csv', low_memory=False))"
PASS_AT_K = """import evaluate, json
evaluate.load('wmaudit/pass_at_k').compute(predictions=json.load(open('outcomes.json')), k=[1, 4])"""
JUDGE = """import evaluate, json
evaluate.load('wmaudit/prediction_judge').compute(**json.load(open('cases.json')), judge='rules')"""


def write_inputs(run: Run, folder: Path, cases: int) -> None:
    rows: pd.DataFrame = run_source(run).rows
    rows.to_csv(folder / "episodes.csv", index=False)
    outcomes = rows.groupby(["condition", "seed", "task_id"], dropna=False)["success"].agg(list)
    (folder / "outcomes.json").write_text(json.dumps([list(map(int, task)) for task in outcomes]))
    made = [row for arm in run.manifest.arms if arm.predictions for row in run.predictions(arm)]
    # Each further round gives a case the prediction of another, so that cases do not repeat.
    predictions = [
        made[at % len(made)].model_copy(update={"prediction": made[(at + at // len(made)) % len(made)].prediction})
        for at in range(cases)
    ]
    write_records(folder / "predictions.jsonl", predictions)
    fields = {
        "predictions": "prediction", "references": "target", "tasks": "goal", "observations": "observation",
        "actions": "action",
    }  # fmt: skip
    columns = {name: [getattr(row, field) or "" for row in predictions] for name, field in fields.items()}
    (folder / "cases.json").write_text(json.dumps(columns))
    print(f"{len(rows):,} episodes, {len(outcomes):,} lists of outcomes, {len(predictions):,} predictions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--scale", type=int, default=1)
    options = parser.parse_args()
    run, scale = str(options.run.resolve()), options.scale
    stored = Run(run)
    base = str(stored.checkpoint(next(arm for arm in stored.manifest.arms if arm.condition == "base")))
    generated = ["environment.train_split=generated_train", "environment.test_splits=generated_test"]
    sizes = [*generated, f"data.tasks={TASKS * scale}", f"data.rows={ROWS * scale}"]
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
        "fetch": ["fetch", f"wmaudit/{stored.manifest.environment}-episodes", "--out", "fetched"],
        "collect": ["collect", "alfworld-smol", "--out", "collected", *(f"--set={size}" for size in sizes)],
        "rollout": [
            "rollout", "--env", "alfworld", "--split", "generated_test", "--model", base, "--regime", "nolist",
            "--tasks", "48", "--rollouts", str(ROLLOUTS * scale), "--max-tokens", "16", "--out", "played",
        ],
    }  # fmt: skip
    cases = {name: ["-m", "wmaudit", *arguments] for name, arguments in commands.items()}
    cases |= {"wmaudit.compare": ["-c", COMPARE], "pass_at_k": ["-c", PASS_AT_K], "prediction_judge": ["-c", JUDGE]}
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(stored, Path(scratch), CASES * scale)
        for name, arguments in cases.items():
            started = time.perf_counter()
            # -P keeps the staged `wmaudit` folder from standing in for the package.
            subprocess.run([sys.executable, "-P", *arguments], cwd=scratch, stdout=subprocess.DEVNULL, check=True)
            print(f"{name:20}{time.perf_counter() - started:7.2f} s", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    main()
