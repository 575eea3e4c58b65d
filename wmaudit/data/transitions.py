"""From episodes to the rows of an audit. Failed actions and lost episodes stay."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from random import Random

from wmaudit.data.derangement import derange
from wmaudit.errors import UserError
from wmaudit.prompts.templates import Prompts
from wmaudit.records import DataSplit, DataSummary, Episode, Permutation, Transition
from wmaudit.seeding import fingerprint
from wmaudit.store.files import write_record, write_records
from wmaudit.store.run import DataFolder

Rows = Callable[[], Iterable[Transition]]
"""Read twice, first to choose and then to keep, so that only the chosen rows are ever in memory together."""


def transitions_of(episodes: Iterable[Episode], prompts: Prompts, world: str) -> Iterator[Transition]:
    for episode in episodes:
        history = episode.history()
        for index, (turn, step) in enumerate(zip(history, episode.steps, strict=True)):
            before, action = history[:index], turn.action or ""
            yield Transition(
                id=f"{episode.task_id}#{episode.sample}:{index}",
                task_id=episode.task_id,
                split=episode.split,
                cluster=episode.cluster,
                goal=episode.goal,
                history=before,
                observation=turn.observation,
                action=action,
                prompt=prompts.predict(
                    world=world, goal=episode.goal, history=before, observation=turn.observation, action=action
                ),
                target=step.observation,
            )


def draw_training(rows: Rows, count: int, seed: int) -> list[Transition]:
    """Up to `count` distinct rows, in their source order."""
    distinct = [position for position, _ in _distinct(rows())]
    return _at(rows, Random(seed).sample(distinct, min(count, len(distinct))))


def draw_held_out(rows: Rows, count: int, seed: int) -> list[Transition]:
    """Up to `count` distinct rows of each split."""
    by_split = defaultdict(list)
    for position, split in _distinct(rows()):
        by_split[split].append(position)
    rng, chosen = Random(seed), []
    for split in sorted(by_split):
        rng.shuffle(by_split[split])
        chosen += by_split[split][:count]
    return _at(rows, chosen)


def write_data(
    folder: DataFolder,
    rows: dict[DataSplit, list[Transition]],
    permutations: dict[DataSplit, list[int]],
    seed: int,
    collector: str,
    caveats: list[str],
) -> None:
    """Store both splits with their MIS permutations, which are drawn unless they are given."""
    for split, transitions in rows.items():
        if not transitions:
            raise UserError(
                f"there are no {split} transitions: no episode took a step, or all are of tasks that are kept out"
            )
        indices = permutations.get(split) or derange([row.target for row in transitions], seed)
        write_records(folder.transitions_path(split), transitions)
        write_record(folder.permutation_path(split), Permutation(indices=indices))
    counts = {split: len(transitions) for split, transitions in rows.items()}
    write_record(folder.summary_path, DataSummary(collector=collector, rows=counts, caveats=caveats))


def _distinct(rows: Iterable[Transition]) -> Iterator[tuple[int, str]]:
    """The position and split of each row that is the first with its prompt and target."""
    seen = set()
    for position, row in enumerate(rows):
        if (key := fingerprint(row.prompt, row.target)) not in seen:
            seen.add(key)
            yield position, row.split


def _at(rows: Rows, positions: Iterable[int]) -> list[Transition]:
    wanted = set(positions)
    return [row for position, row in enumerate(rows()) if position in wanted]
