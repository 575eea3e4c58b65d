"""Which tasks are for training and which for testing. No intent template is on both sides."""

import csv
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from random import Random

from wmaudit.envs.visualwebarena.sites import TASK_SITES
from wmaudit.envs.visualwebarena.tasks import Task, read_text
from wmaudit.errors import UserError

SEED = 42
"""The paper's. The split is part of the benchmark, so it does not follow the recipe's seed."""

_ID_COLUMN = re.compile(r'[\s"]*task[ _-]?id[\s"]*', re.IGNORECASE)
_LIST_FORM = 'list each task as {"site": "reddit", "task_id": 5} in JSON or JSON Lines, or as reddit/5 on a line'


def halves(tasks: Iterable[Task]) -> tuple[list[Task], list[Task]]:
    """The training and the held-out tasks: in each stratum, largest template first, each to the smaller side."""
    templates = defaultdict(list)
    for task in tasks:
        if "wikipedia" not in task.sites:
            templates[task.template].append(task)
    strata = defaultdict(list)
    for group in templates.values():
        kind = _commonest("+".join(sorted(task.eval.eval_types)) for task in group)
        strata[group[0].site, kind, _commonest(task.overall_difficulty for task in group)].append(group)
    rng = Random(SEED)
    train: list[Task] = []
    held_out: list[Task] = []
    for _, groups in sorted(strata.items()):
        rng.shuffle(groups)
        sides: tuple[list[Task], list[Task]] = [], []
        for group in sorted(groups, key=len, reverse=True):
            min(sides, key=lambda side: (len(side), rng.random())).extend(group)
        train += sides[0]
        held_out += sides[1]
    return train, held_out


def splits(tasks: Mapping[str, Task], train_list: Path | None, test_list: Path | None) -> dict[str, list[str]]:
    """A list replaces its side, and takes its templates out of a side that is computed."""
    train, held_out = halves(tasks.values())
    read_only = [task for task in held_out if not (task.changes_sites or task.eval.needs_judge)]
    computed = {"train": train, "test": read_only}
    listed = {split: read_list(file, tasks) for split, file in (("train", train_list), ("test", test_list)) if file}
    if len(listed) == 2 and (shared := set(listed["train"]) & set(listed["test"])):
        raise UserError(f"train_list and test_list both hold {min(shared)}; put each task in one of them")
    taken = {tasks[task_id].template for task_ids in listed.values() for task_id in task_ids}
    return {
        split: listed.get(split) or sorted(task.id for task in side if task.template not in taken)
        for split, side in computed.items()
    }


def read_list(file: Path, tasks: Mapping[str, Task]) -> list[str]:
    task_ids = set()
    for entry in _entries(read_text(file)):
        if (task_id := _task_id(entry)) is None:
            raise UserError(f"{file}: {entry!r:.60} names no task; {_LIST_FORM}")
        if task_id not in tasks:
            raise UserError(f"{file}: there is no task {task_id}; each site's tasks are numbered from 0")
        task_ids.add(task_id)
    if not task_ids:
        raise UserError(f"{file} lists no tasks; {_LIST_FORM}")
    return sorted(task_ids)


def _commonest(values: Iterable[str]) -> str:
    return Counter(values).most_common(1)[0][0]


def _decoded(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _entries(text: str) -> list[object]:
    content = _decoded(text)
    if isinstance(content, dict):
        lists = {name.lower(): value for name, value in content.items() if isinstance(value, list)}
        if lists and lists.keys() <= set(TASK_SITES):
            return [f"{site}/{number}" for site, numbers in lists.items() for number in numbers]
        return lists.get("tasks", [content])
    if isinstance(content, list):
        return content
    lines = [line for line in text.splitlines() if re.search(r"\w", line)]
    # A table's header may stand under a title.
    for number, line in enumerate(lines[:10]):
        for separator in ",;\t|":
            if any(_ID_COLUMN.fullmatch(cell) for cell in line.split(separator)):
                with suppress(csv.Error):
                    return list(csv.DictReader(lines[number:], delimiter=separator, skipinitialspace=True))
    return list(map(_decoded, lines))


def _task_id(entry: object) -> str | None:
    if isinstance(entry, dict):
        fields = {re.sub("[^a-z]", "", str(name).lower()): value for name, value in entry.items()}
        number = str(fields.get("taskid"))
        entry = number if "/" in number else f"{fields.get('site')}/{number}"
    text = "/".join(map(str, entry)) if isinstance(entry, list) else str(entry)
    match = re.fullmatch(rf"\W*({'|'.join(TASK_SITES)})[\s/,;|\"']+(\d{{1,9}})(?:\.0)?\W*", text, re.IGNORECASE)
    return f"{match[1].lower()}/{int(match[2])}" if match else None
