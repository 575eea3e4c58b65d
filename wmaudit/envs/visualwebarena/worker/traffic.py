"""What an episode's requests show: whether a page is on its way, a site is down, or the agent logged out."""

import re
import time
from collections.abc import Callable

from playwright.sync_api import BrowserContext, Page, Request, Response

NAVIGATION_TIMEOUT_S = 30
_UNAVAILABLE = (502, 503, 504)
_UNREACHABLE = re.compile(r"ERR_(CONNECTION_|EMPTY_RESPONSE|TIMED_OUT|ADDRESS_UNREACHABLE|NAME_NOT|NETWORK_|INTERNET_)")
_LOGOUT = re.compile(r"(?:/|action=)log_?out\b")


class SiteError(RuntimeError):
    """A site failed, and the browser is sound."""


class Traffic:
    def __init__(self, context: BrowserContext, on_sites: Callable[[str], bool]) -> None:
        self._on_sites = on_sites
        self.navigations = 0
        self.logged_out = False
        self.server_error = ""
        """An agent can provoke one, so it is a fault only on a start page."""
        self._outage = ""
        self.loading: set[Request] = set()
        context.on("request", self._began)
        context.on("response", self._answered)
        context.on("requestfinished", self._ended)
        context.on("requestfailed", self._ended)

    def settle(self, page: Page) -> None:
        """Wait for any page that has been asked for, so that a slow site is not photographed too early."""
        deadline = time.monotonic() + NAVIGATION_TIMEOUT_S
        while self.loading:
            if time.monotonic() > deadline:
                raise SiteError(f"{next(iter(self.loading)).url} did not load in {NAVIGATION_TIMEOUT_S} s")
            page.wait_for_timeout(20)
        self.raise_if_down()
        page.wait_for_load_state()

    def raise_if_down(self) -> None:
        if self._outage:
            raise SiteError(self._outage)

    def _began(self, request: Request) -> None:
        self.logged_out |= bool(_LOGOUT.search(request.url))
        if request.is_navigation_request():
            self.navigations += 1
            self.loading.add(request)

    def _answered(self, response: Response) -> None:
        if response.status >= 500 and response.request.is_navigation_request():
            self.server_error = f"{response.url} answers HTTP {response.status}"
            if response.status in _UNAVAILABLE:
                self._outage = self.server_error

    def _ended(self, request: Request) -> None:
        self.loading.discard(request)
        lost = request.is_navigation_request() and _UNREACHABLE.search(request.failure or "")
        if lost and self._on_sites(request.url):
            self._outage = f"{request.url} does not answer ({request.failure})"
