"""A small shop, forum, classifieds site and image host on loopback, with login forms shaped like the real sites'."""

import json
import secrets
import threading
import time
from contextlib import ExitStack, contextmanager
from html import escape
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from PIL import Image

from tests.web.tasks import TASKS, TEST, TRAIN

RESET_TOKEN = "loopback-reset"
ITEMS = [("Red lamp", 31, "red"), ("Blue kettle", 24, "blue"), ("Green mug", 9, "green"), ("Gold mug", 15, "gold")]
POSTS = [("Where owls sleep", "wren"), ("Bread that will not rise", "rye"), ("Why two tides a day?", "moss")]
STYLE = "body{font:28px sans-serif;margin:40px;min-height:3000px}nav>*,li{margin:24px}input,button{font:inherit}"


def square(colour):
    file = BytesIO()
    Image.new("RGB", (96, 96), colour).save(file, "PNG")
    return file.getvalue()


class Site:
    """A server that logs its requests. `pages` overrides a path with a function that gives (status, headers, body)."""

    def __init__(self):
        self.requests, self.pages = [], {}
        self.connections = 0

    def answer(self, request):
        return 404, {}, "Not found"

    @contextmanager
    def serving(self):
        site = self

        class Handler(BaseHTTPRequestHandler):
            def setup(self):
                site.connections += 1
                super().setup()

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                parts = urlsplit(self.path)
                request = SimpleNamespace(
                    method=self.command,
                    url=self.path,
                    path=parts.path,
                    fields=dict(parse_qsl(f"{parts.query}&{body}")),
                    headers=self.headers,
                    body=body,
                )
                site.requests.append(request)
                status, headers, content = site.pages.get(request.path, site.answer)(request)
                kind = "image/png" if isinstance(content, bytes) else "text/html; charset=utf-8"
                content = content if isinstance(content, bytes) else content.encode()
                self.send_response(status)
                for name, value in {"Content-Type": kind, "Content-Length": len(content), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.handle_error = lambda *_: None
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()


class Homepage(Site):
    def answer(self, request):
        if request.path == "/static/input_images/shopping/task_1/input_0.png":
            return 200, {}, square("blue")
        return super().answer(request)


class SiteWithAccount(Site):
    """The accounts are the ones that the benchmark publishes for its own sites."""

    password, button = "Password.123", "Log in"

    def __init__(self):
        super().__init__()
        self.sessions = set()

    def answer(self, request):
        cookie = SimpleCookie(request.headers.get("Cookie", "")).get(self.name)
        session = cookie and cookie.value
        if request.url == self.login_url:
            return self.log_in(request)
        if request.path == "/logout":
            self.sessions.discard(session)
            return 302, {"Location": "/"}, ""
        if request.url == self.account_url and session not in self.sessions:
            return 302, {"Location": self.login_url}, ""
        if request.path == "/slow":
            time.sleep(0.7)
            return self.page("At last", '<a href="/slow?tab" target="_blank">Again, in a new tab</a>')
        return self.content(request) or super().answer(request)

    def log_in(self, request):
        if (request.fields.get("user"), request.fields.get("password")) == (self.user, self.password):
            self.sessions.add(session := secrets.token_hex())
            return 303, {"Location": "/", "Set-Cookie": f"{self.name}={session}; Path=/"}, ""
        return self.page(
            "Welcome",
            f'<form method="post"><label for="email">{self.user_label}</label><input id="email" name="user">'
            '<label for="password">Password</label><input id="password" name="password" type="password">'
            f"<button>{self.button}</button></form>",
        )

    def page(self, title, main=""):
        nav = (
            f'<a href="/">Home</a><a href="{escape(self.account_url)}">Account</a>'
            '<form action="/"><input name="q" placeholder="Search"> <button>Go</button></form>'
        )
        head = f'<!doctype html><title>{self.name}</title><link rel="icon" href="data:,"><style>{STYLE}</style>'
        return 200, {}, f"{head}<nav>{nav}</nav><main><h1>{title}</h1>{main}</main>"

    def listing(self, request, rows):
        """Each row is a link's target, its text, and what stands beside it."""
        query = request.fields.get("q", "").lower()
        found = (f'<li><a href="{url}">{text}</a> {beside}</li>' for url, text, beside in rows if query in text.lower())
        return self.page(f"The {self.name}", f"<ul>{''.join(found)}</ul>")


class Shop(SiteWithAccount):
    name, user, user_label, button = "shop", "emma.lopez@gmail.com", "Email", "Sign In"
    login_url, account_url = "/customer/account/login/", "/wishlist/"

    def __init__(self):
        super().__init__()
        self.wishes = []

    def content(self, request):
        if request.path == "/":
            rows = [
                (f"/item/{number}", name, f'<img src="/{colour}.png"> ${price}')
                for number, (name, price, colour) in enumerate(ITEMS)
            ]
            return self.listing(request, rows)
        if request.path == self.account_url:
            return self.page("Wish list", ", ".join(self.wishes))
        for number, (name, price, colour) in enumerate(ITEMS):
            if request.path == f"/{colour}.png":
                return 200, {}, square(colour)
            if request.path == f"/item/{number}" and request.method == "POST":
                self.wishes.append(name)
                return 303, {"Location": self.account_url}, ""
            if request.path == f"/item/{number}":
                wish = '<form method="post"><button>Add to wish list</button></form>'
                return self.page(name, f'<p class="photo"><img src="/{colour}.png"> ${price}</p>{wish}')
        return None


class Forum(SiteWithAccount):
    name, user, password, user_label = "forum", "MarvelsGrantMan136", "test1234", "Username"
    login_url, account_url = "/login", f"/user/{user}/account"

    def content(self, request):
        if request.path == "/":
            return self.listing(request, [(f"/f/all/{n}", title, "") for n, (title, _) in enumerate(POSTS, 1)])
        if request.path == self.account_url:
            return self.page("Account", "Delete this account")
        for number, (title, author) in enumerate(POSTS, 1):
            if request.path.rstrip("/") == f"/f/all/{number}":
                return self.page(title, f"<p>Posted by {author}</p>")
        return None


class Classifieds(SiteWithAccount):
    name, user, user_label = "classifieds", "blake.sullivan@gmail.com", "E-mail"
    login_url, account_url = "/index.php?page=login", "/index.php?page=user&action=items"

    def content(self, request):
        if request.fields.get("page") == "reset":
            if request.fields.get("token") != RESET_TOKEN:
                return 403, {}, "Wrong token"
            self.sessions.clear()
            return 200, {}, "Done"
        if request.url == self.account_url:
            return self.page("My listings")
        return self.listing(request, [("/", "A canoe", "$200")]) if request.path == "/" else None


@contextmanager
def serve_sites(folder):
    """Yield the sites by name, and `options` for the `visualwebarena` environment. Task files go in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    options = {"browsers": 1, "settle_s": 0.05}
    for option, content in {"task_file": TASKS, "train_list": TRAIN, "test_list": TEST}.items():
        (file := folder / f"{option}.json").write_text(json.dumps(content))
        options[option] = str(file)
    sites = {"shopping": Shop(), "reddit": Forum(), "classifieds": Classifieds(), "homepage": Homepage()}
    with ExitStack() as stack:
        options |= {name: stack.enter_context(site.serving()).url for name, site in sites.items()}
        yield SimpleNamespace(options=options, **sites)
