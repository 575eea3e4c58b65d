"""Where the user hosts the sites. Agents and records know only the benchmark's public names for them."""

import os
import re
from collections.abc import Mapping
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, build_opener

from wmaudit.errors import InfrastructureError, UserError

PUBLIC_URLS = {
    "shopping": "http://onestopmarket.com",
    "reddit": "http://reddit.com",
    "classifieds": "http://classifieds.com",
    "homepage": "http://homepage.com",
    "wikipedia": "http://wikipedia.org",
}
TASK_SITES = ("shopping", "reddit", "classifieds")
PLACEHOLDER = re.compile(f"__({'|'.join(PUBLIC_URLS).upper()})__")
"""How a task config names a site."""
TOKEN_VARIABLE = "CLASSIFIEDS_RESET_TOKEN"
MAX_BYTES = 50_000_000

_URL = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?(/[\w./-]*)?", re.ASCII | re.IGNORECASE)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_END = r"(?![\w-]|[.:]\w)"


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


class Sites:
    def __init__(self, given: Mapping[str, str | None], timeout_s: float) -> None:
        found = {site: (given.get(site) or os.environ.get(site.upper(), "")).strip() for site in PUBLIC_URLS}
        self.urls = {site: _checked_url(site, url) for site, url in found.items() if url}
        self._timeout_s = timeout_s

    @property
    def hosts(self) -> list[str]:
        """Every `host:port` that the browser may reach."""
        parts = map(urlsplit, self.urls.values())
        return [part.netloc if part.port else f"{part.netloc}:{_DEFAULT_PORTS[part.scheme]}" for part in parts]

    def require(self, site: str, needed_by: str) -> None:
        if site not in self.urls:
            raise UserError(f"{needed_by} needs the {site} site; put its URL in ${site.upper()} or the option {site}")

    def fill(self, text: str) -> str:
        return fill(text, {**PUBLIC_URLS, **self.urls})

    def public(self, text: str) -> str:
        return self._renamed(text, PUBLIC_URLS)

    def masked(self, message: str) -> str:
        """Error messages are stored with the episodes, so they too must hold no address."""
        return self._renamed(message, {site: f"${site.upper()}" for site in self.urls})

    def local(self, text: str) -> str:
        for site, url in self.urls.items():
            text = re.sub(rf"https?://(?:www\.)?{re.escape(urlsplit(PUBLIC_URLS[site]).netloc)}{_END}", url, text)
        return text

    def holds(self, url: str) -> bool:
        return any(re.match(rf"{re.escape(base)}(?:[/?#]|$)", url) for base in self.urls.values())

    def fetch(self, site: str, path: str = "/", form: Mapping[str, str] | None = None) -> bytes:
        """GET, or POST a form. A redirect is not followed, as it could lead anywhere."""
        name = f"${site.upper()}{path}"
        opener = build_opener(ProxyHandler({}), _NoRedirects)
        try:
            body = urlencode(form).encode() if form else None
            with opener.open(self.urls[site] + path, body, self._timeout_s) as response:
                content: bytes = response.read(MAX_BYTES + 1)
        except HTTPError as error:
            moved = f", to {error.headers['Location']:.100}" if "Location" in error.headers else ""
            raise InfrastructureError(self.masked(f"{name} answers HTTP {error.code}{moved}")) from error
        except (OSError, HTTPException, ValueError) as error:
            raise InfrastructureError(f"{name} does not answer ({getattr(error, 'reason', error)})") from error
        if len(content) > MAX_BYTES:
            raise InfrastructureError(f"{name} is over {MAX_BYTES // 10**6} MB")
        return content

    def reset_classifieds(self) -> None:
        self.fetch("classifieds", "/index.php?page=reset", {"token": reset_token()})

    def _renamed(self, text: str, names: Mapping[str, str]) -> str:
        for site, url in sorted(self.urls.items(), key=lambda item: -len(item[1])):
            text = re.sub(re.escape(url) + _END, names[site], text)
        return text


def fill(text: str, urls: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda match: urls[match[1].lower()], text)


def reset_token() -> str:
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        raise UserError(f"some tasks reset the classifieds site first; put its reset token in ${TOKEN_VARIABLE}")
    return token


def _checked_url(site: str, url: str) -> str:
    """The URL as Chromium spells it. No message quotes it, because a mistaken one may hold a password."""
    # The benchmark's own instructions leave the scheme out.
    match = _URL.fullmatch(url if "://" in url else f"http://{url}")
    if not match or (match[3] and not 0 < int(match[3]) < 65536):
        raise UserError(f"the {site} URL (${site.upper()}) must look like http://host:7770, with no login or query")
    scheme, host, port, path = match[1].lower(), match[2].lower(), match[3], match[4] or ""
    suffix = f":{int(port)}" if port and int(port) != _DEFAULT_PORTS[scheme] else ""
    return f"{scheme}://{host}{suffix}{path.rstrip('/')}"
