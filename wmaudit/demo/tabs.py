"""The three tabs that a visitor operates. Every choice is checked on the server against those offered."""

import secrets
from collections.abc import Callable, Iterator
from typing import Any

import gradio as gr

from wmaudit.demo.index import Index
from wmaudit.demo.live import MAX_COMMAND, Live, Play
from wmaudit.demo.views import Views
from wmaudit.errors import ContextLimitError, InfrastructureError, UserError
from wmaudit.progress import note
from wmaudit.records import Regime
from wmaudit.store.run import Run

COLUMNS_AT_FIRST = 4
ANY, BEST = "", -1
INSTANT: dict[str, Any] = {"queue": False, "show_progress": "hidden", "trigger_mode": "always_last"}
"""Browsing never waits behind live work."""
_PROBLEMS = (UserError, InfrastructureError, ContextLimitError)
_REGIMES = {"list": "with the action list", "nolist": "without the action list"}


def panel(name: str, value: str = "") -> gr.HTML:
    return gr.HTML(value, elem_id=name, elem_classes="wm", apply_default_css=False, js_on_load=None)


def task_choices(index: Index, task_ids: list[str], run: Run) -> list[tuple[str, str]]:
    numbers = {task_id: number for number, task_id in enumerate(run.manifest.tasks, 1)}
    return [(f"{numbers[task_id]}. {index.goals.get(task_id, task_id)}", task_id) for task_id in task_ids]


def side_by_side(app: gr.Blocks, run: Run, views: Views, index: Callable[[], Index]) -> None:
    manifest = run.manifest
    names = list(manifest.conditions)
    seeds = sorted({arm.seed for arm in manifest.arms if arm.seed is not None})
    samples = [("first win", BEST), *((f"number {sample + 1}", sample) for sample in range(manifest.rollouts))]
    with gr.Row():
        solved_by = _menu([("any", ANY), *names], "Solved by")
        not_by = _menu([("any", ANY), *names], "and not by")
        seed = _menu(seeds, "Training seed", visible=len(seeds) > 1)
        regime = _regimes(run)
        sample = _menu(samples, "Episode")
        shown = gr.Dropdown(names, value=names[:COLUMNS_AT_FIRST], multiselect=True, label="Conditions", scale=3)
    with gr.Row(elem_classes="wm-controls"):
        task = gr.Dropdown([], label="Task", scale=8, interactive=True)
        previous, following = (gr.Button(text, scale=0, min_width=110) for text in ("Previous", "Next"))
    view = panel("side-by-side", views.notice("Reading the episodes..."))
    filters = [regime, seed, solved_by, not_by]

    def show(values: dict[Any, Any], move: int = 0) -> tuple[list[str], str | None, str]:
        """The tasks that match, the one of them to show, and its panel."""
        if not (tasks := index().tasks(*(values[component] for component in filters))):
            return tasks, None, views.notice("No task matches these filters.")
        place = (tasks.index(values[task]) + move) % len(tasks) if values[task] in tasks else 0
        number = int(values[sample]) if values[sample] in range(manifest.rollouts) else None
        columns = {
            name: index().attempts(tasks[place], name, values[regime], values[seed], number)
            for name in values[shown] or []
            if name in names
        }
        return tasks, tasks[place], views.side_by_side(tasks[place], f"{place + 1:,} of {len(tasks):,}", columns)

    def refilter(values: dict[Any, Any]) -> tuple[Any, Any, str]:
        values[shown] = list(dict.fromkeys(filter(None, [*(values[shown] or []), values[solved_by], values[not_by]])))
        tasks, task_id, html = show(values)
        return gr.update(choices=task_choices(index(), tasks, run), value=task_id), values[shown], html

    # Gradio would refuse a task that a quicker change of filter has just taken off the menu, so `show` checks instead.
    options: dict[str, Any] = {"inputs": {*filters, sample, shown, task}, "preprocess": False, **INSTANT}
    gr.on([app.load, *(menu.input for menu in filters)], refilter, outputs=[task, shown, view], **options)
    gr.on([task.input, sample.input, shown.input], lambda values: show(values)[2], outputs=view, **options)
    previous.click(lambda values: show(values, -1)[1:], outputs=[task, view], **options)
    following.click(lambda values: show(values, 1)[1:], outputs=[task, view], **options)


def live_rollout(run: Run, views: Views, live: Live) -> gr.Dropdown:
    """Returns its menu of tasks, which has no choices yet."""
    with gr.Row(elem_classes="wm-controls"):
        checkpoint = _menu(list(live.checkpoints), "Checkpoint")
        regime = _regimes(run)
        task = gr.Dropdown([], label="Task to roll out", scale=5, interactive=True)
        start = gr.Button("Roll out", variant="primary", scale=0, min_width=120)
        stop = gr.Button("Stop", scale=0, min_width=90)
    view = panel("rollout", views.notice("Watch a checkpoint play a fresh episode, sampled as in the evaluation."))

    def roll(label: str | None, task_id: str | None, chosen: Regime | None) -> Iterator[str]:
        if not (label and task_id):
            yield views.notice("Choose a checkpoint and a task.")
            return
        condition = live.checkpoints[label][0].condition
        try:
            for play in live.rollout(label, task_id, chosen or "nolist", secrets.randbits(62)):
                yield views.rollout(play, label, condition, running=not play.over)
            yield views.rollout(play, label, condition, running=False)
        except _PROBLEMS as error:
            yield views.notice(_explain(error))

    rolling = start.click(roll, [checkpoint, task, regime], view, concurrency_limit=1, show_progress="minimal")
    stop.click(None, cancels=rolling)
    return task


def play_yourself(run: Run, views: Views, live: Live) -> gr.Dropdown:
    """Returns its menu of tasks, which has no choices yet."""
    conditions = run.manifest.conditions
    arms = [arm for arm, _ in live.checkpoints.values() if conditions[arm.condition].predicts]
    first_seeds = {arm.condition: arm.label for arm in reversed(arms)}
    at_first = [arm.label for arm in arms if arm.label in first_seeds.values()][:COLUMNS_AT_FIRST]
    with gr.Row(elem_classes="wm-controls"):
        task = gr.Dropdown([], label="Task to play", scale=4, interactive=True)
        predictors = gr.Dropdown(
            [arm.label for arm in arms], value=at_first, multiselect=True, max_choices=2 * COLUMNS_AT_FIRST,
            label="Predictions by", scale=4,
        )  # fmt: skip
        start = gr.Button("New game", scale=0, min_width=120)
    with gr.Row(elem_classes="wm-controls"):
        command = gr.Textbox(label="Your command", max_lines=1, max_length=MAX_COMMAND, scale=4)
        offered = gr.Dropdown([], label="or an admissible one", scale=4, interactive=True)
        send = gr.Button("Send", variant="primary", scale=0, min_width=120)
    view = panel("play", views.notice("Start a new game. Each checkpoint then predicts what your commands will do."))
    state = gr.State(None)

    def shown(play: Play, problem: str = "") -> tuple[Play, str, str, Any]:
        return play, views.play(play, problem), "", gr.update(choices=[] if play.over else play.actions, value=None)

    def begin(task_id: str | None) -> Any:
        try:
            return shown(live.start(task_id)) if task_id else gr.skip()
        except _PROBLEMS as error:
            return {state: None, view: views.notice(_explain(error))}

    def step(play: Play | None, text: str | None, labels: list[str] | None, task_id: str | None) -> Any:
        if not (text and text.strip() and task_id) or (play and play.over):
            return gr.skip()
        try:
            play = play or live.start(task_id)
            return shown(live.step(play, text, list(dict.fromkeys(labels or []))[: 2 * COLUMNS_AT_FIRST]))
        except _PROBLEMS as error:
            return shown(play, _explain(error)) if play else {view: views.notice(_explain(error))}

    outputs = [state, view, command, offered]
    queued: dict[str, Any] = {"concurrency_id": "play", "concurrency_limit": 1, "show_progress_on": view}
    gr.on([start.click, task.select], begin, task, outputs, show_progress="minimal", **queued)
    for triggers, source in ([command.submit, send.click], command), ([offered.select], offered):
        gr.on(triggers, step, [state, source, predictors, task], outputs, show_progress="minimal", **queued)
    return task


def _menu(choices: list[Any], label: str, visible: bool = True) -> gr.Dropdown:
    return gr.Dropdown(choices, label=label, visible=visible, filterable=False, min_width=130, interactive=True)


def _regimes(run: Run) -> gr.Dropdown:
    return _menu([(_REGIMES[regime], regime) for regime in run.regimes], "Regime", visible=len(run.regimes) > 1)


def _explain(error: Exception) -> str:
    """The cause may name this machine's files, so it goes to the log and not to the visitor."""
    note(f"live play: {error}")
    if isinstance(error, ContextLimitError):
        return "This game has grown too long for a checkpoint to read. Start a new one."
    return "The game or a checkpoint cannot run here. The demo's log says why."
