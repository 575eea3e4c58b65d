"""What must not be published: keys, server addresses and local paths.

The recipe says which strings those are. It is published without them, and they are removed wherever else they turn up.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wmaudit.envs.registry import BUILT_IN
from wmaudit.envs.visualwebarena.sites import PUBLIC_URLS
from wmaudit.models.settings import KEY_VARIABLE
from wmaudit.store.run import Run

WITHHELD = "<not published>"
SHORTEST_SECRET = 8
"""Anything shorter, such as the key `EMPTY`, would also match innocent text."""

_ABOUT_THE_MACHINE = {"server", "api_key_env", "vllm_args", "slurm", "accelerate_config", "report_to", "gpus"}
"""Settings that say where work runs. The recipe gives the same results without them."""
_NAMES = {"name", "checkpoint", "source", "collector", "embedder", "model", "annotator", "judge"}
"""Settings and fields that hold a Hub id or a path."""
_WEB_MACHINE = {*PUBLIC_URLS, "chromium"}
_TASK_FILES = {"task_file", "train_list", "test_list", "agentgym_file"}
"""They choose the tasks, so a recipe must ask for them and not fall back on the benchmark's."""
_PUBLIC_NAMES = " ".join([*PUBLIC_URLS, *PUBLIC_URLS.values()])
"""A host may be named after its site, and that word is also in every task id."""
_KEYWORDS = ("base", "explorer", "rules", "exact")
_SECRET_KEY = re.compile(r"key|token|secret|passw|auth|cred|cookie", re.IGNORECASE)
_PLACE_KEY = re.compile(r"(^|_)(dir|file|path|url|host|port)s?$", re.IGNORECASE)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_ADDRESS = re.compile(r"://(?:[^/@\s]*@)?(([^/:\s]+)(?::\d+)?)")
_IN_PROSE = re.compile(
    r"\b[a-z]{2,9}://\S+|(?<![\w/])(?:(?:~|\.\.?)/|/[\w.@+-]+/|[A-Z]:\\)[^\s\"',;)]*|\b(?:hf_|sk-)[\w-]{20,}"
)


class Privacy:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._local_names: set[str] = set()
        self.redactions = 0
        """How many strings have had a secret removed."""
        places = [str(path) for path in (run.path.resolve(), run.path.absolute(), Path.cwd(), Path.home())]
        found = {*_secrets_in(places), *_secrets_in(run.manifest.recipe), *map(_variable, (KEY_VARIABLE, "HF_TOKEN"))}
        found.update(_secrets_in(_site_urls(run.manifest.recipe.get("environment", {}))))
        secrets = (text for text in found if len(text) >= SHORTEST_SECRET and text not in _PUBLIC_NAMES)
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._encoded = [json.dumps(text, ensure_ascii=False)[1:-1].encode() for text in self._secrets]
        self.recipe = self._table(run.manifest.recipe, "")

    def name(self, name: str) -> str:
        """A model's or dataset's name, unless it is a path. `models/base` could be either, so the disk decides."""
        bases = [] if name in _KEYWORDS else [Path(), *self._run.path.resolve().parents]
        is_file = name.endswith((".parquet", ".jsonl", ".json", ".gguf"))
        if _HUB_NAME.fullmatch(name) and not is_file and not any((base / name).exists() for base in bases):
            return name
        if "/" in name or "." in name.strip("."):
            self._local_names.add(name)
        return WITHHELD

    def prose(self, text: str) -> str:
        """A description or caveat, without anything that looks like a path, an address or a token."""
        text = _IN_PROSE.sub(WITHHELD, text)
        for private in (*self._secrets, *sorted(self._local_names, key=len, reverse=True)):
            text = text.replace(private, WITHHELD)
        return text

    def value(self, value: Any) -> Any:
        """Measured data, which loses only the run's own secrets: a game may well speak of paths."""
        if isinstance(value, dict):
            return {key: self.value(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner) for inner in value]
        if isinstance(value, str):
            for secret in self._secrets:
                if secret in value:
                    value = value.replace(secret, WITHHELD)
                    self.redactions += 1
        return value

    def line(self, line: bytes) -> bytes:
        """A line of JSON, which is parsed only if it holds a secret."""
        return json_line(self.value(json.loads(line))) if any(map(line.__contains__, self._encoded)) else line

    def record(self, record: dict[str, Any]) -> dict[str, Any]:
        """A record that may name a judge or an annotator."""
        names = {key: self.name(record[key]) for key in _NAMES & record.keys() if isinstance(record[key], str)}
        return self.value(record | names)

    def config(self, config: Any) -> Any:
        """A checkpoint's configuration, without what says where it was loaded from."""
        if not isinstance(config, dict):
            return self.value(config)
        private = re.compile(r"name_or_path|_file$|_dir$|^(token|use_auth_token)$")
        return {
            key: self.config(value) for key, value in config.items() if not (private.search(key) and type(value) is str)
        }

    def _table(self, table: dict[str, Any], prefix: str) -> dict[str, Any]:
        public = {}
        for key, value in table.items():
            path = prefix + key
            if prefix != "custom." and (key in _ABOUT_THE_MACHINE or (key, value) == ("backend", "server")):
                continue
            if path == "environment.options":
                value = dict(self._options(value, table["name"] in BUILT_IN))
            elif isinstance(value, dict):
                value = self._table(value, f"{path}.")
            elif path == "prompts.directory" and value:
                value = WITHHELD
            elif isinstance(value, str):
                is_name = key in _NAMES and path not in ("name", "environment.name")
                value = self.name(value) if is_name else self.prose(value)
            public[key] = self.value(value)
        return public

    def _options(self, options: dict[str, Any], built_in: bool) -> Iterator[tuple[str, Any]]:
        """A built-in environment finds its files by default. Any text given to another may be a secret."""
        for key, value in options.items():
            sensitive = _SECRET_KEY.search(key) or _PLACE_KEY.search(key)
            if built_in and key in _WEB_MACHINE:
                continue
            if built_in and key in _TASK_FILES and value:
                yield key, WITHHELD
            elif not sensitive and (built_in or value is None or isinstance(value, int | float)):
                yield key, value
            elif not built_in:
                yield key, WITHHELD


def json_line(value: object) -> bytes:
    """As compact as a stored record, whose outcome is read without parsing the whole line."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _site_urls(environment: dict[str, Any]) -> list[str]:
    """VisualWebArena takes them from options or variables, with or without a scheme."""
    if environment.get("name") != "visualwebarena":
        return []
    options = environment.get("options", {})
    urls = (url.strip() for site in PUBLIC_URLS for url in (str(options.get(site) or ""), _variable(site.upper())))
    return [url if "://" in url else f"http://{url}" for url in urls if url]


def _secrets_in(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _secrets_in(inner, inner_key)
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets_in(inner, key)
    elif isinstance(value, str) and key != "description":
        if key == "api_key_env":
            yield _variable(value)
        elif address := _ADDRESS.search(value):
            yield from {value, *address.groups()} - {"localhost"}
        elif _SECRET_KEY.search(key) or (Path(value).is_absolute() and len(Path(value).parts) > 2):
            yield value
