"""Transitions that already exist, as a recipe's data: a published dataset, or a file of the paper's authors."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wmaudit.data.authors import SUFFIXES, UNKNOWN_TASK, AuthorsFile
from wmaudit.data.transitions import Rows, draw_held_out, draw_training, prompt_of
from wmaudit.errors import UserError
from wmaudit.pipeline.audit import Audit
from wmaudit.records import DataSplit, Transition


@dataclass
class Data:
    collector: str
    rows: dict[DataSplit, list[Transition]] = field(default_factory=dict)
    permutations: dict[DataSplit, list[int]] = field(default_factory=dict)
    """Those that came with the rows. Any other is drawn."""
    caveats: list[str] = field(default_factory=list)


def read_source(audit: Audit, source: str) -> Data:
    """The training rows and, if the source has them, the held-out ones."""
    return _authors(audit, Path(source)) if source.lower().endswith(SUFFIXES) else _published(audit, source)


def _authors(audit: Audit, path: Path) -> Data:
    file = AuthorsFile(path, audit.env, audit.prompts, audit.folder.images)
    data = Data(collector=f"the file {path.name}")
    rows = _draw_training(audit, file.rows, data)
    if file.own_prompts:
        ours = "the agents' prompts are in" if audit.visual else "held-out prediction used"
        data.caveats.append(f"Training used the file's own prompts; {ours} other wording, ours.")
    if file.mismatched:
        owners = defaultdict(list)
        for index, row in enumerate(rows):
            owners[row.target].append(index)
        given = [file.mismatched.get(row.id, row.target) for row in rows]
        true = [row.target for row in rows]
        if sorted(given) == sorted(true) and all(map(str.__ne__, given, true)):
            data.permutations["train"] = [owners[target].pop() for target in given]
        else:
            data.caveats.append("The file's mismatched targets do not derange the rows in use, so MIS was drawn anew.")
    return data


def _published(audit: Audit, source: str) -> Data:
    from wmaudit.hub.datasets import load_transitions

    settings = audit.recipe.data
    published = load_transitions(source, settings.revision, audit.folder.images)
    if not published.environment.startswith(audit.env.name) or bool(published.permutations) == audit.visual:
        raise UserError(f"{source} holds transitions of {published.environment}, not of {audit.env.name}")
    data = Data(collector=published.collector, caveats=list(published.caveats))
    # The dataset may have been made for another model, with other templates.
    for row in (row for rows in published.rows.values() for row in rows if row.observation or row.goal):
        row.prompt = prompt_of(row, audit.prompts, audit.env.description)
    _draw_training(audit, lambda: published.rows["train"], data)
    if audit.visual:
        return data
    if not settings.development:
        data.rows["test"] = draw_held_out(lambda: published.rows["test"], settings.held_out, audit.recipe.seed)
    for split, rows in data.rows.items():
        if len(rows) == len(published.rows[split]):
            data.permutations[split] = published.permutations[split]
        else:
            data.caveats.append(f"Only some of the dataset's {split} rows are in use, so their MIS was drawn anew.")
    return data


def _draw_training(audit: Audit, rows: Rows, data: Data) -> list[Transition]:
    barred, left_out = audit.tasks.barred_from_training, set()

    def allowed() -> Iterator[Transition]:
        for row in rows():
            if row.task_id in barred:
                left_out.add(row.id)
            else:
                yield row

    drawn = data.rows["train"] = draw_training(allowed, audit.recipe.data.rows, audit.recipe.seed)
    if left_out:
        data.caveats.append(
            f"{len(left_out):,} rows of test, development or pre-training tasks were left out of training."
        )
    if unknown := sum(row.task_id == UNKNOWN_TASK for row in drawn):
        data.caveats.append(
            f"{unknown:,} training rows name no task, so overlap with the test tasks could not be checked."
        )
    return drawn
