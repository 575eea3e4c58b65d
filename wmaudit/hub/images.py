"""A run's images in a release: Parquet shards, because a Hub repository takes far fewer files than a run has images."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from wmaudit.errors import UserError
from wmaudit.store.images import ImageStore
from wmaudit.store.run import Run

ROW_GROUP = 16
"""Showing one image reads this many."""


def embedded(store: ImageStore, name: str) -> dict[str, Any]:
    """A value of the `datasets` Image feature that holds the bytes, where its own writer would keep only a path."""
    return {"bytes": store.existing(name).read_bytes(), "path": name}


def image_reader(run: Run) -> Callable[[str], bytes | None]:
    """From an image's name to its bytes, in a run folder or a published one. None if there is no such image."""
    folder = run.path / run.manifest.images
    shards = sorted(folder.glob("*.parquet"))

    def from_store(name: str) -> bytes | None:
        try:
            return ImageStore(folder).path(name).read_bytes()
        except (UserError, FileNotFoundError):
            return None

    @cache
    def places() -> dict[str, tuple[Path, int]]:
        from pyarrow.parquet import read_table

        names = ((shard, read_table(shard, columns=["name"])["name"].to_pylist()) for shard in shards)
        return {name: (shard, row) for shard, listed in names for row, name in enumerate(listed)}

    def from_shards(name: str) -> bytes | None:
        from pyarrow.parquet import ParquetFile

        if name not in places():
            return None
        shard, row = places()[name]
        with ParquetFile(shard) as file:
            group, within = divmod(row, file.metadata.row_group(0).num_rows)
            return file.read_row_group(group, columns=["image"])["image"][within]["bytes"].as_py()

    return from_shards if shards else from_store
