"""The split, task files, lists and addresses: everything that needs no browser."""

import json
import re
from collections import Counter

import pytest

from tests.web.sites import Site, serve_sites, square
from tests.web.tasks import TASKS, TEST, TRAIN, answer, content
from wmaudit import UserError, load_env
from wmaudit.envs.visualwebarena.split import halves
from wmaudit.errors import InfrastructureError


@pytest.fixture
def with_files(tmp_path):
    """The loopback tasks, with each keyword's text or JSON written to a file and given as that option."""

    def load(options=None, **contents):
        files = {}
        for option, value in {"task_file": TASKS, **contents}.items():
            files[option] = tmp_path / option
            files[option].write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
        return load_env("visualwebarena", **files, **options or {})

    return load


@pytest.fixture(scope="module")
def official(web_runtime):
    return load_env("visualwebarena")


def test_the_split_is_the_published_one(official, shared_data):
    published = json.loads((shared_data / "visualwebarena" / "split.json").read_text())
    expected = {
        part: sorted(f"{site}/{number}" for site, numbers in published[part].items() for number in numbers)
        for part in ("train", "heldout", "eval_readonly")
    }
    assert official.tasks("train") == expected["train"]
    assert official.tasks("test") == expected["eval_readonly"]
    assert sorted(task.id for task in halves(official._tasks.values())[1]) == expected["heldout"]


def test_no_template_is_on_both_sides_and_no_test_task_changes_a_site(official):
    train, test = ([official.info(task_id) for task_id in official.tasks(split)] for split in ("train", "test"))
    assert len(train) == 437
    assert Counter(info.task_type for info in test) == {"classifieds": 96, "shopping": 68, "reddit": 37}
    assert not {info.cluster for info in train} & {info.cluster for info in test}
    assert not any(info.exclusive for info in test)
    # A purchase that the benchmark does not mark for a reset.
    assert official.info("shopping/0").exclusive
    assert "inferred" in " ".join(official.caveats(["test"]))


def test_the_authors_list_replaces_the_test_split_and_its_templates_leave_training(official, tmp_path):
    (file := tmp_path / "list.json").write_text('[{"site": "classifieds", "task_id": 0}]')
    env = load_env("visualwebarena", test_list=file)
    assert env.tasks("test") == ["classifieds/0"]
    assert set(official.tasks("train")) - set(env.tasks("train")) == {f"classifieds/{n}" for n in (0, 210, 211)}
    assert env.caveats(["test"]) == []


def test_without_the_runtime_listing_names_the_command(monkeypatch, tmp_path, with_files):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(UserError, match="run: wmaudit install-web"):
        load_env("visualwebarena").tasks("test")
    assert with_files(train_list=TRAIN).tasks("train") == TRAIN


@pytest.mark.parametrize(
    "text",
    [
        b'[{"site": "reddit", "task_id": 1}, {"site": "shopping", "task_id": "2", "note": "x"}]',
        b'{"site": "reddit", "task_id": 1}\n\n{"Site": "Shopping", "task_id": 2}\n',
        b'{"reddit": [1], "shopping": [2]}',
        b'{"count": 2, "tasks": ["reddit/1", ["shopping", 2]]}',
        b"shopping/2\nreddit/1\nreddit/1\n",
        b'\xef\xbb\xbfMy 2 tasks\r\n\r\nSite;Task_ID\r\n"Reddit";1\r\n;\r\nshopping;2.0\r\n',
        b'task_id,note,site\n1,"a, b",reddit\n2,,shopping\n',
        "site\ttask_id\nreddit\t1\nshopping\t2\n".encode("utf-16"),
    ],
)
def test_a_list_is_read_however_it_was_saved(with_files, text):
    assert with_files(test_list=text).tasks("test") == ["reddit/1", "shopping/2"]


FUZZY = {"eval_types": ["string_match"], "reference_answers": {"fuzzy_match": ["red"]}}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"test_list": []}, "lists no tasks"),
        ({"test_list": [1, 2]}, "1 names no task"),
        ({"test_list": b"redit/1\nreddit/1"}, "'redit/1' names no task"),
        ({"test_list": ["reddit/234"]}, "no task reddit/234; each site's tasks are numbered from 0"),
        ({"test_list": TEST, "train_list": TEST}, "both hold reddit/0"),
        ({"test_list": b"\xff\xd8\xff"}, "save it as UTF-8"),
        ({"task_file": b"[{"}, "is not JSON"),
        ({"task_file": TASKS[:1] * 2}, "entry 2 repeats the task shopping/0"),
        ({"task_file": [TASKS[0] | {"eval": FUZZY}], "test_list": ["shopping/0"]}, "set the options judge_server"),
    ],
)
def test_a_bad_file_names_the_cause(with_files, contents, message):
    with pytest.raises(UserError, match=re.escape(message)):
        with_files(**contents).tasks("test")


def locator(text):
    scoring = content("last", "h1", "x")
    scoring["program_html"][0]["locator"] = text
    return {"eval": scoring}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (locator("func:print('hello')"), "only call one of the benchmark's helpers"),
        (locator("func:get_query_text(__page__, str(1))"), "only call"),
        (locator("func:get_query_text(__page__, f'{1}')"), "only call"),
        (locator("func:get_query_text(__page__, 'a') or 1"), "only call"),
        (locator("func:get_query_text(__page__, 'func:')"), "only call"),
        (locator("window.name"), "a locator is empty, or starts with"),
        ({"eval": content("function:1", "h1", "x")}, "must start with a site"),
        ({"eval": content("func:reddit_get_post_url('file:///notes.txt')", "h1", "x")}, "must start with a site"),
        ({"start_url": "__SHOPPING__ |AND| file:///notes.txt"}, "start_url: a URL must start with a site"),
        ({"image": "__HOMEPAGE__/static/input_images/../notes.png"}, "image.0: an image must be a plain path"),
        ({"storage_state": "cookies.json"}, "storage_state"),
        ({"eval": {"eval_types": ["string_match"]}}, "needs a reference_answers"),
        ({"eval": answer("x") | {"reference_answers": {"include": ["x"]}}}, "'include' is not one of"),
        ({"eval": answer("x") | {"reference_answers": {"must_include": "x"}}}, "must_include takes a list"),
    ],
)
def test_a_task_file_can_run_no_code_and_name_nothing_outside_the_sites(with_files, fields, message):
    with pytest.raises(UserError, match=f"entry 1.*{re.escape(message)}"):
        with_files(task_file=[TASKS[0] | fields]).tasks("train")


def test_keys_follow_the_tasks_and_not_the_addresses(with_files):
    def key(options=None, **contents):
        return with_files(options, test_list=TEST, **contents).content_key("test")

    assert key() == key({"shopping": "http://shop.test:7770", "browsers": 2})
    assert key() != key(task_file=[TASKS[0] | {"intent": "Another goal."}, *TASKS[1:]])
    assert key() != key({"settle_s": 0})


def test_addresses_are_hidden_behind_the_public_names(monkeypatch):
    monkeypatch.setenv("REDDIT", "HTTP://Host.test:80/")
    sites = load_env("visualwebarena", shopping="host.test:7770").sites
    assert sites.hosts == ["host.test:7770", "host.test:80"]
    local, public = "http://host.test/f http://host.test:7770.", "http://reddit.com/f http://onestopmarket.com."
    assert (sites.public(local), sites.local(public)) == (public, local)
    assert sites.local("https://www.reddit.com/f http://reddit.com.test") == "http://host.test/f http://reddit.com.test"
    assert sites.holds("http://host.test:7770?q=1")
    assert not any(map(sites.holds, ["http://host.test:77701", "http://host.test@other.test", "file:///"]))
    with pytest.raises(UserError, match="no login") as caught:
        load_env("visualwebarena", shopping="http://me:secret@host.test")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("task_id", "options", "message"),
    [
        ("shopping/0", {}, r"needs the shopping site; put its URL in \$SHOPPING"),
        ("shopping/1", {"shopping": "http://shop.test"}, "without image_dir, the image of shopping/1 needs"),
        ("classifieds/0", {"classifieds": "http://ads.test"}, r"\$CLASSIFIEDS_RESET_TOKEN"),
        ("shopping/0", {"chromium": "no-such-browser"}, "correct the option chromium"),
    ],
)
def test_what_a_task_needs_is_asked_for_before_any_work(web_runtime, with_files, task_id, options, message):
    with pytest.raises(UserError, match=message):
        with_files(options).check([task_id])


def test_a_missing_image_is_an_infrastructure_error(web_runtime, tmp_path):
    image = tmp_path / "shopping" / "task_1" / "input_0.png"
    with serve_sites(tmp_path) as sites, Site().serving() as outside:
        served = load_env("visualwebarena", **sites.options)
        on_disk = load_env("visualwebarena", **sites.options, image_dir=tmp_path)
        assert served.images(served.task("shopping/1")) == [square("blue")]
        for reply in (404, {}, ""), (200, {}, "an error page"), (302, {"Location": outside.url}, ""):
            sites.homepage.answer = lambda request, reply=reply: reply
            with pytest.raises(InfrastructureError, match="an image of the task shopping/1 is missing"):
                served.start("shopping/1")
        with pytest.raises(InfrastructureError, match="an image of the task shopping/1 is missing"):
            on_disk.start("shopping/1")
        image.parent.mkdir(parents=True)
        image.write_bytes(square("red"))
        assert on_disk.images(on_disk.task("shopping/1")) == [square("red")]
        assert outside.connections == 0
