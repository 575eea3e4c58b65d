"""The page. It opens at once, and its panels fill as the report and the index become ready."""

from concurrent.futures import Future
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from wmaudit.demo import tabs
from wmaudit.demo.index import Index
from wmaudit.demo.live import Live
from wmaudit.demo.report import Report
from wmaudit.demo.tabs import INSTANT, panel
from wmaudit.demo.views import IMAGE_PATH, Views
from wmaudit.hub.images import image_reader
from wmaudit.store.images import MEDIA_TYPES
from wmaudit.store.run import Run

MAX_WAITING = 16
"""Live requests in the queue; a further one is turned away."""
MAX_VISITORS = 1000
"""Whose games are remembered."""


def launch(run: Run, report: Future[Report], index: Future[Index], host: str, port: int | None) -> gr.Blocks:
    app = _build(run, report, index)
    fonts: dict[str, Any] = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
    theme = gr.themes.Default(primary_hue="sky", neutral_hue="slate", radius_size="md", **fonts).set(
        button_primary_background_fill="#0072b2", button_primary_border_color="#0072b2", color_accent="#0072b2"
    )
    app.queue(max_size=MAX_WAITING, api_open=False).launch(
        server_name=host, server_port=port, share=False, prevent_thread_lock=True, quiet=True, ssr_mode=False,
        theme=theme, css_paths=Path(__file__).parent / "templates" / "style.css", footer_links=[], run_history=False,
        enable_monitoring=False, mcp_server=False, max_file_size=1, state_session_capacity=MAX_VISITORS,
        app_kwargs={"routes": [_image_route(run)]} if run.manifest.visual else None,
    )  # fmt: skip
    return app


def _image_route(run: Run) -> Route:
    """The browser fetches only the screenshots that are scrolled to, and each of them once."""
    read = image_reader(run)

    def image(request: Request) -> Response:
        name = request.path_params["name"]
        if not (kind := MEDIA_TYPES.get(name.rpartition(".")[2])) or (data := read(name)) is None:
            return Response(status_code=404)
        headers = {"Cache-Control": "private, max-age=31536000, immutable", "X-Content-Type-Options": "nosniff"}
        return Response(data, media_type=kind, headers=headers)

    return Route(f"/{IMAGE_PATH}/{{name}}", image)


def _build(run: Run, report: Future[Report], index: Future[Index]) -> gr.Blocks:
    views, live, task_menus = Views(run), Live(run), []
    with gr.Blocks(
        title=f"Placebo audit on {run.manifest.environment}", analytics_enabled=False, fill_width=True
    ) as app:
        panel("header", views.header())
        with gr.Tab("Verdicts"):
            if report.done():
                panel("verdicts", views.verdicts(report.result()))
            else:
                verdicts = panel("verdicts", views.notice("Computing the results..."))
                app.load(lambda: views.verdicts(report.result()), None, verdicts, **INSTANT)
        with gr.Tab("Side by side"):
            if run.regimes:
                tabs.side_by_side(app, run, views, index.result)
            else:
                panel("side-by-side", views.notice("No episodes have been played in this run."))
        with gr.Tab("Live rollout", visible=not run.manifest.visual):
            if live.unavailable or not live.checkpoints:
                panel("rollout", views.notice(live.unavailable or "None of this audit's checkpoints is available."))
            else:
                task_menus.append(tabs.live_rollout(run, views, live))
        with gr.Tab("Play yourself", visible=not run.manifest.visual):
            if live.unavailable:
                panel("play", views.notice(live.unavailable))
            else:
                task_menus.append(tabs.play_yourself(run, views, live))
        with gr.Tab("Full report") as tab:
            tab.select(lambda: views.full_report(report.result()), None, panel("report"), **INSTANT)

        def every_task() -> Any:
            tasks = run.manifest.tasks
            return gr.update(choices=tabs.task_choices(index.result(), tasks, run), value=tasks[0])

        for menu in task_menus:
            app.load(every_task, None, menu, **INSTANT)
    return app
