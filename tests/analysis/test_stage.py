import json

import pytest

from tests.scripted import chat_server
from tests.tiny import save_tiny_checkpoint
from wmaudit.analysis import stored
from wmaudit.pipeline.analyze import analyze
from wmaudit.pipeline.audit import Audit
from wmaudit.pipeline.collect import collect
from wmaudit.pipeline.evaluate import evaluate, judge
from wmaudit.pipeline.manifest import write_manifest
from wmaudit.recipe.load import load_recipe
from wmaudit.report.build import write_report
from wmaudit.store.run import Run

RECIPE = """
conditions = ["base", "random"]
environment = {{ name = "alfworld", train_split = "generated_train", test_splits = ["generated_test"] }}
model.name = "{folder}/model"
custom.other.checkpoint = "{folder}/other"
data = {{ collector = "explorer", tasks = 4, rows = 20, held_out = 8, held_out_tasks = 4, max_steps = 3 }}
evaluate = {{ tasks = 2, rollouts = 2, max_steps = 2, prediction_tokens = 4, sampling.max_tokens = 12 }}
judge = {{ model = "judge", serving = {serving} }}
analysis = {{ calibration_cases = 10, decision_points = 3, annotator = "annotator", annotated_steps = 3, serving = {serving} }}
"""  # noqa: E501
LABELS = {
    "candidates": 1, "comparison": False, "revision": False, "rejection_basis": "none", "evidence": "",
    "final_choice": "last",
}  # fmt: skip


def test_the_stage_resumes_repeats_nothing_and_is_reported(tmp_path, monkeypatch):
    save_tiny_checkpoint(tmp_path / "model")
    save_tiny_checkpoint(tmp_path / "other", seed=1)
    replies = {"judge": "VERDICT: CORRECT", "annotator": None}
    with chat_server(lambda prompt: replies["judge" if "VERDICT" in prompt else "annotator"]) as (url, asked):
        recipe = tmp_path / "audit.toml"
        recipe.write_text(RECIPE.format(folder=tmp_path, serving=f'{{ server = "{url}", retries = 0 }}'))
        audit = Audit(load_recipe(str(recipe), []), tmp_path / "run")
        collect(audit)
        assert not any([*(evaluate(audit, arm) for arm in audit.arms), judge(audit)])

        assert analyze(audit) == "6 reasoning steps got no answer from the model"
        replies["annotator"] = json.dumps(LABELS)
        monkeypatch.setattr("wmaudit.analysis.probes.Prober", lambda *_: pytest.fail("probed twice"))
        asked.clear()
        assert (analyze(audit), analyze(audit), len(asked)) == (None, None, 6)

    write_manifest(audit)
    run = Run(tmp_path / "run")
    base, random, other = run.manifest.arms
    assert [len(stored.probes(run, arm)) for arm in (base, random, other)] == [3, 0, 3]
    write_report(run)
    report = json.loads((run.path / "report" / "report.json").read_text())
    assert report["judge"]["calibration"]["near_chance"]
    assert report["judge"]["baselines"]["repeat"]["units"] == 8
    assert report["behaviour"]["list"]["random"]["failed_actions"]["value"] == 0
    assert report["behaviour"]["list"]["base"]["failed_actions"]["value"] == 1
    assert report["reasoning"]["list"]["random"] is None
    assert report["reasoning"]["list"]["base"]["model_labelled"]["valid"] == 3
    assert 0 <= report["probes"]["overlap"]["other and base"]["after"]["value"] <= 1
