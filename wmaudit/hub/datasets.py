"""Published transitions, read back."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq

from wmaudit.errors import UserError
from wmaudit.hub.published import find_dataset
from wmaudit.records import DataSplit, Transition

SPLITS: tuple[DataSplit, ...] = get_args(DataSplit)


@dataclass(frozen=True)
class PublishedData:
    rows: dict[DataSplit, list[Transition]]
    """With their true targets, in the published order."""
    permutations: dict[DataSplit, list[int]]
    """Exactly the published MIS assignment."""
    collector: str
    environment: str
    caveats: list[str]


def table_path(config: str, split: DataSplit) -> str:
    return f"{config}/{split}.parquet"


def load_transitions(source: str, revision: str | None) -> PublishedData:
    """`source` is a Hub dataset id or a staged folder."""
    folder, listing = find_dataset(source, revision, "transitions")
    rows, permutations = {}, {}
    for split in SPLITS:
        try:
            rows[split], permutations[split] = _read_split(folder, split)
        except (pa.ArrowException, KeyError, ValueError) as error:
            raise UserError(f"the {split} split of {source} is damaged; download or publish it again") from error
    return PublishedData(rows, permutations, listing.collector, listing.environment, listing.caveats)


def _read_split(folder: Path, split: DataSplit) -> tuple[list[Transition], list[int]]:
    batches = pq.ParquetFile(folder / table_path("gt", split)).iter_batches(1024)
    rows = [Transition.model_validate(row) for batch in batches for row in batch.to_pylist()]
    positions = {row.id: position for position, row in enumerate(rows)}
    mismatched = pq.read_table(folder / table_path("mis", split), columns=["id", "target_id"]).to_pydict()
    permutation = [positions[target_id] for target_id in mismatched["target_id"]]
    if mismatched["id"] != [row.id for row in rows] or len(set(permutation)) < len(rows):
        raise ValueError("the two configs do not hold the same rows")
    return rows, permutation
