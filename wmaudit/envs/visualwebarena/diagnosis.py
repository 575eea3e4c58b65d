"""What `wmaudit doctor` says of VisualWebArena. Only sites that the user has named are contacted."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from wmaudit.envs.visualwebarena import runtime
from wmaudit.envs.visualwebarena.environment import VisualWebArena
from wmaudit.envs.visualwebarena.sites import TASK_SITES, TOKEN_VARIABLE
from wmaudit.errors import InfrastructureError, UserError

TIMEOUT_S = 60


def diagnose() -> Iterator[tuple[str, bool, str]]:
    installed, browser = runtime.is_installed(), runtime.find_browser()
    yield "web runtime", installed, str(runtime.folder()) if installed else f"for VisualWebArena: {runtime.COMMAND}"
    yield "Chromium", bool(browser), browser or f"none on the PATH; {runtime.COMMAND} downloads Playwright's"
    try:
        env = VisualWebArena(timeout_s=TIMEOUT_S)
    except UserError as error:
        yield "web sites", False, str(error)
        return
    with env:
        checks: dict[str, Callable[[], str]] = {site: partial(_log_in, env, site) for site in TASK_SITES}
        checks["homepage"] = partial(_fetch_image, env)
        for site, check in checks.items():
            if site not in env.sites.urls:
                yield f"site {site}", False, f"for VisualWebArena: set ${site.upper()}; doctor reads no recipe"
                continue
            try:
                yield f"site {site}", True, check()
            except (UserError, InfrastructureError) as error:
                yield f"site {site}", False, str(error)
    yield "reset token", bool(os.environ.get(TOKEN_VARIABLE)), f"${TOKEN_VARIABLE}, for some classifieds tasks"


def _log_in(env: VisualWebArena, site: str) -> str:
    env.sites.fetch(site)
    worker = env.pool.take()
    try:
        worker.call("try_login", site=site)
    finally:
        env.pool.give_back(worker)
    return "it answers, and the benchmark's account can log in"


def _fetch_image(env: VisualWebArena) -> str:
    env.images(next(task for task in map(env.task, env.tasks("test")) if task.image))
    return "it serves the task images"
