"""Task configs, in the benchmark's format.

The evaluators pass some of a config's text to `eval`, open the files that it names and visit its URLs. So no config
reaches them unless that text is one call of a known helper with constant arguments, and every URL is on a site.
"""

import ast
import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from wmaudit.envs.visualwebarena.sites import PLACEHOLDER, TASK_SITES
from wmaudit.errors import UserError

MAX_FILE_BYTES = 50_000_000
OFFICIAL_OFFSETS = {"classifieds": 0, "reddit": 234, "shopping": 444}
"""The runtime numbers its tasks in one sequence; the benchmark and the paper number each site's from 0."""

_URL_HELPERS = {"reddit_get_post_url", "shopping_get_latest_order_url"}
_TEXT_HELPERS = {
    "get_query_text",
    "get_query_text_lowercase",
    "reddit_get_latest_comment_content_by_username",
    "reddit_get_parent_comment_username_of_latest_comment_by_username",
    "shopping_get_num_reviews",
    "shopping_get_order_product_name_list",
    "shopping_get_order_product_option",
    "shopping_get_order_product_quantity",
    "shopping_get_product_attributes",
    "shopping_get_product_price",
    "shopping_get_rating_as_percentage",
    "shopping_get_sku_latest_review_author",
    "shopping_get_sku_latest_review_rating",
    "shopping_get_sku_latest_review_text",
}
_SITE_URL = re.compile(rf"{PLACEHOLDER.pattern}(?:[/?#].*)?")
_REFERENCE_IMAGE = re.compile(rf"{_SITE_URL.pattern}|coco_images/\d+\.jpg")
_SITE = f"(?:{'|'.join(TASK_SITES)})"
_ANSWER_RULES: dict[str, type] = {
    "exact_match": str,
    "must_include": list,
    "must_exclude": list,
    "one_of": list,
    "required_values": list,
    "fuzzy_match": object,
}


def _site_url(url: str) -> str:
    if not _SITE_URL.fullmatch(url):
        raise ValueError("a URL must start with a site, as in __SHOPPING__/cart")
    return url


def _start_urls(urls: str) -> str:
    return " |AND| ".join(map(_site_url, urls.split(" |AND| ")))


def _image_url(url: str) -> str:
    if not re.fullmatch(rf"{PLACEHOLDER.pattern}(?:/\w[\w.-]*)+", url, re.ASCII):
        raise ValueError("an image must be a plain path on a site, as in __HOMEPAGE__/static/input_images/a.png")
    return url


def _helper_arguments(text: str, helpers: set[str]) -> list[object]:
    """The constant arguments of a `func:` call."""
    try:
        call = ast.parse(text.removeprefix("func:"), mode="eval").body if text.count("func:") == 1 else None
    except (SyntaxError, RecursionError, MemoryError):
        call = None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id in helpers:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        constants: list[object] = [node.value for node in arguments if isinstance(node, ast.Constant)]
        pages = [node for node in arguments if isinstance(node, ast.Name) and node.id == "__page__"]
        if len(constants) + len(pages) == len(arguments):
            return constants
    raise ValueError("func: may only call one of the benchmark's helpers, with constants or __page__")


def _page(url: str) -> str:
    if not url.startswith("func:"):
        return url if url == "last" else _site_url(url)
    for argument in _helper_arguments(url, _URL_HELPERS):
        if argument != "__last_url__":
            _site_url(str(argument))
    return url


def _locator(text: str) -> str:
    if text.startswith("func:"):
        _helper_arguments(text, _TEXT_HELPERS)
    elif text.strip() and not text.startswith(("document.", "[...document.", "lambda:")):
        raise ValueError("a locator is empty, or starts with document., lambda: or func:")
    return text


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value or []


class PageCheck(BaseModel):
    url: Annotated[str, AfterValidator(_page)]
    locator: Annotated[str, AfterValidator(_locator)]
    required_contents: dict[str, Any]
    prep_actions: list[str] = []


class ImageCheck(BaseModel):
    eval_image_url: Annotated[str, AfterValidator(_page)]
    eval_image_class: str
    eval_vqa: list[dict[str, str]] = []
    eval_fuzzy_image_match: str = ""
    ssim_threshold: float | None = None


class Scoring(BaseModel):
    eval_types: list[Literal["string_match", "url_match", "program_html", "page_image_query"]] = Field(min_length=1)
    reference_answers: dict[str, str | list[str]] | None = None
    reference_url: str | None = None
    url_note: Literal["EXACT", "GOLD in PRED"] = "EXACT"
    string_note: str | None = None
    program_html: Annotated[list[PageCheck], BeforeValidator(_listed)] = []
    page_image_query: Annotated[list[ImageCheck], BeforeValidator(_listed)] = []

    @model_validator(mode="after")
    def _has_references(self) -> "Scoring":
        # An evaluator with nothing to compare, or with a rule that it does not know, passes every answer.
        fields = {"string_match": "reference_answers", "url_match": "reference_url"}
        for kind in self.eval_types:
            if not getattr(self, fields.get(kind, kind)):
                raise ValueError(f"{kind} needs a {fields.get(kind, kind)} that is not empty")
        for rule, reference in (self.reference_answers or {}).items():
            if rule not in _ANSWER_RULES:
                raise ValueError(f"{rule!r} is not one of {', '.join(_ANSWER_RULES)}")
            if not isinstance(reference, _ANSWER_RULES[rule]):
                raise ValueError(f"{rule} takes a {_ANSWER_RULES[rule].__name__}")
        return self

    @property
    def reads_pages(self) -> bool:
        return not set(self.eval_types) <= {"string_match", "url_match"}

    @property
    def needs_judge(self) -> bool:
        rules = [self.reference_answers or {}, *(check.required_contents for check in self.program_html)]
        return any("fuzzy_match" in rule for rule in rules)

    @property
    def out_of_reach(self) -> bool:
        """Scoring needs BLIP-2, or a reference image from outside the sites."""
        return any(
            check.eval_vqa or not all(map(_REFERENCE_IMAGE.fullmatch, check.eval_fuzzy_image_match.split(" |OR| ")))
            for check in self.page_image_query
        )


class Task(BaseModel):
    task_id: int = Field(ge=0)
    sites: list[str] = Field(min_length=1)
    intent: str = Field(pattern=r"\S")
    intent_template_id: int
    start_url: Annotated[str, AfterValidator(_start_urls)]
    eval: Scoring
    image: Annotated[list[Annotated[str, AfterValidator(_image_url)]], BeforeValidator(_listed)] = []
    storage_state: str | None = Field(None, pattern=rf"^(?:.*/)?{_SITE}(?:\.{_SITE})*_state\.json$")
    """Only its name is read, for the sites to log in to."""
    require_reset: bool = False
    viewport_size: dict[Literal["width", "height"], Annotated[int, Field(ge=100, le=8192)]] = {}
    overall_difficulty: str = ""

    @model_validator(mode="after")
    def _has_site(self) -> "Task":
        if self.site not in TASK_SITES:
            raise ValueError(f"its first site must be one of {', '.join(TASK_SITES)}")
        return self

    @property
    def logins(self) -> list[str]:
        return re.findall(_SITE, self.storage_state.rpartition("/")[2]) if self.storage_state else []

    @property
    def site(self) -> str:
        """A task that spans sites belongs to the one that it is logged in to."""
        return self.logins[0] if len(self.logins) == 1 else self.sites[0]

    @property
    def id(self) -> str:
        return f"{self.site}/{self.task_id}"

    @property
    def template(self) -> str:
        return f"{self.site}/template-{self.intent_template_id}"

    @property
    def changes_sites(self) -> bool:
        """Most tasks that buy, post or edit are not marked for a reset, but they are scored by reading pages."""
        return self.require_reset or self.eval.reads_pages

    @property
    def resets_classifieds(self) -> bool:
        return self.require_reset and "classifieds" in self.sites

    @property
    def sites_used(self) -> set[str]:
        named = PLACEHOLDER.findall(self.start_url + self.eval.model_dump_json())
        return {self.site, *self.logins, *map(str.lower, named)}


def read_tasks(file: Path, official: bool = False) -> dict[str, Task]:
    text = read_text(file)
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON ({error}); task_file must be a list of task configs") from error
    if not (isinstance(entries, list) and entries):
        raise UserError(f"{file} lists no tasks; task_file must be a JSON list of task configs")
    tasks: dict[str, Task] = {}
    for position, entry in enumerate(entries, 1):
        try:
            task = Task.model_validate(entry)
        except ValidationError as error:
            first = error.errors()[0]
            place = ", ".join(filter(None, [f"entry {position}", ".".join(map(str, first["loc"]))]))
            raise UserError(f"{file}: {place}: {first['msg'].removeprefix('Value error, ')}") from error
        if official:
            task.task_id -= OFFICIAL_OFFSETS[task.site]
        if tasks.setdefault(task.id, task) is not task:
            raise UserError(f"{file}: entry {position} repeats the task {task.id}; give each its own task_id")
    return tasks


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{file} is over {MAX_FILE_BYTES // 10**6} MB; give a file that holds only tasks")
        content = file.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UserError(f"cannot read {file} ({error.strerror}); check the path") from error
    except UnicodeError as error:
        raise UserError(f"{file} is not Unicode text; save it as UTF-8") from error
