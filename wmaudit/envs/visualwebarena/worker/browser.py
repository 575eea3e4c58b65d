"""The runtime's browser environment, on one long-lived Chromium that can reach only the sites.

Each public method of `Browser` is a call that wmaudit can make.
"""

import json
import socket
from base64 import b64encode
from contextlib import closing
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import login
import upstream
from PIL import Image
from playwright.sync_api import BrowserContext, Page, sync_playwright
from traffic import SiteError, Traffic

VIEWPORT = {"width": 1280, "height": 2048}
OBSERVATION_TRIES = 3


class _Runtime(upstream.ScriptBrowserEnv):
    traffic: Traffic
    _tabs: set[Page] | None = None
    """Those that were open before the action that is being carried out."""

    def step(self, action: Any) -> Any:
        self.traffic.loading.clear()
        self._tabs = set(self.context.pages)
        try:
            return super().step(action)
        finally:
            self._tabs = None

    def _get_obs(self) -> Any:
        """Look again if the page changed meanwhile: the marks would not be those of the screenshot."""
        for tries_left in reversed(range(OBSERVATION_TRIES)):
            self._settle()
            navigations, undisturbed = self.traffic.navigations, False
            try:
                observation = super()._get_obs()
                undisturbed = navigations == self.traffic.navigations
            except Exception:
                if not tries_left or self.page.is_closed():
                    raise
            if undisturbed:
                break
        return observation

    def _settle(self) -> None:
        self.traffic.settle(self.page)
        # The runtime follows a new tab only if it opens within its fixed pause.
        newest = self.context.pages[-1]
        if self._tabs is not None and newest not in {*self._tabs, self.page}:
            self.page: Page = newest
            newest.bring_to_front()
            self.traffic.settle(newest)
        # After any failed screenshot it waits 30 s for a load event that may be past, and hides the cause.
        self.page.wait_for_event = lambda *_: None  # type: ignore[method-assign, assignment]


class _Launcher:
    """What the runtime gets for `sync_playwright`: where it would start a browser, it gets a new context in ours."""

    def __init__(self, browser: "Browser") -> None:
        self._browser = SimpleNamespace(new_context=browser._new_episode)

    def __enter__(self) -> Any:
        return SimpleNamespace(chromium=SimpleNamespace(launch=lambda **_: self._browser))

    def __exit__(self, *_: object) -> None:
        pass


class Browser:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def launch(self, hosts: list[str], chromium: str | None, settle_s: float, judge: list[str] | None) -> None:
        self._hosts = hosts
        upstream.judge[:] = judge or []
        upstream.fence_requests(self._on_sites)
        # All but the sites goes to a proxy that refuses it: a port that is ours, and never listens. Unlike
        # intercepting requests, this also holds for redirects, WebSockets and service workers.
        self._dead_end = socket.socket()
        self._dead_end.bind(("127.0.0.1", 0))
        fence = [
            f"--proxy-server=http://127.0.0.1:{self._dead_end.getsockname()[1]}",
            f"--proxy-bypass-list=<-loopback>;{';'.join(hosts)}",
            "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--disable-quic",
        ]
        self._chromium = sync_playwright().start().chromium.launch(executable_path=chromium, args=fence)
        upstream.envs.sync_playwright = lambda: _Launcher(self)
        self._runtime = _Runtime(
            observation_type="image_som",
            current_viewport_only=True,
            viewport_size=dict(VIEWPORT),
            sleep_after_execution=float(settle_s),
        )

    def try_login(self, site: str) -> None:
        with closing(self._chromium.new_context()) as context:
            login.log_in(context, site)

    def start(self, config: dict[str, Any], logins: list[str]) -> dict[str, Any]:
        self._config, self._logins = config, logins
        # In place, as the runtime's marks and clicks read this dict and would miss a task's own size.
        self._runtime.viewport_size.update(VIEWPORT | config.get("viewport_size", {}))
        file = self._scratch / "start.json"
        file.write_text(json.dumps({"start_url": config["start_url"]}))
        observation, _ = self._runtime.reset(options={"config_file": str(file)})
        if self._runtime.traffic.server_error:
            raise SiteError(self._runtime.traffic.server_error)
        return self._view(observation, failed=False)

    def step(self, command: str) -> dict[str, Any]:
        observation, _, _, _, info = self._runtime.step(upstream.create_id_based_action(command))
        return self._view(observation, failed=bool(info["fail_error"]))

    def stop(self, answer: str, scored: bool) -> float:
        page, traffic = self._runtime.page, self._runtime.traffic
        score = upstream.score(self._config, answer, page, self._scratch) if scored else 0.0
        # The evaluators take a dead page for a wrong one.
        page.evaluate("0")
        traffic.raise_if_down()
        # Wins are checked too: rerunning only the losses would raise the success rate.
        for site in self._logins:
            if not traffic.logged_out and self._has_expired(site):
                raise SiteError(f"the login to the {site} site expired during the episode")
        return score

    def end(self) -> None:
        for context in self._chromium.contexts:
            context.close()

    def _has_expired(self, site: str) -> bool:
        """Sites on one host overwrite each other's cookies, so the session's first cookies are tried as well."""
        if login.is_logged_in(self._runtime.context, site):
            return False
        with closing(self._chromium.new_context()) as context:
            context.add_cookies(self._cookies)  # type: ignore[arg-type]
            return not login.is_logged_in(context, site)

    def _new_episode(self, **options: Any) -> BrowserContext:
        context = self._chromium.new_context(accept_downloads=False, **options)
        # Sites keep such things as the sort order in the session, so each episode has its own.
        for site in self._logins:
            login.log_in(context, site)
        self._cookies = context.cookies()
        self._runtime.traffic = Traffic(context, self._on_sites)
        return context

    def _on_sites(self, url: str) -> bool:
        parts = urlsplit(url)
        default_port = 443 if parts.scheme == "https" else 80
        return parts.netloc in self._hosts or f"{parts.netloc}:{default_port}" in self._hosts

    def _view(self, observation: dict[str, Any], failed: bool) -> dict[str, Any]:
        png = BytesIO()
        Image.fromarray(observation["image"]).save(png, "PNG")
        url = self._runtime.page.url
        return {"text": observation["text"], "png": b64encode(png.getvalue()).decode(), "url": url, "failed": failed}
