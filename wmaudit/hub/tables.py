"""Typed tables: a dataset's features come from the records' own fields, so the two cannot drift apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features, Image, List, Value
from pydantic import BaseModel

from wmaudit.hub.datasets import PAGES, SPLITS, table_path
from wmaudit.hub.images import ROW_GROUP as IMAGE_ROW_GROUP
from wmaudit.hub.images import embedded
from wmaudit.hub.privacy import Privacy
from wmaudit.hub.repo import Repo
from wmaudit.records import DataSplit, Transition
from wmaudit.store.images import IMAGES, ImageStore
from wmaudit.store.run import DataFolder

ROW_GROUP = 2000
IMAGES_PER_SHARD = 1024
_IMAGE_FEATURES = Features({"name": Value("string"), "image": Image()})
_SCALARS = {bool: "bool", int: "int64", float: "float64"}

T = TypeVar("T")


@dataclass(frozen=True)
class Config:
    """One configuration of a dataset."""

    features: Features
    files: dict[str, list[str]]
    """By split."""


class _TransitionRow(Transition):
    true_target: str
    target_id: str


class _PermutationRow(BaseModel):
    id: str
    target_id: str


def features_of(*kinds: type[BaseModel], visual: bool = False) -> Features:
    """The fields that only a visual environment fills are columns only in its tables."""
    fields = [(name, field) for kind in kinds for name, field in kind.model_fields.items()]
    return Features({name: _feature(f.annotation, visual) for name, f in fields if visual or not f.exclude_if})


def write_pages(data: DataFolder, repo: Repo, privacy: Privacy) -> None:
    """A visual environment's transitions, each with its screenshot."""

    def row(transition: Transition) -> dict[str, Any]:
        images = [embedded(data.images, name) for name in transition.images]
        return privacy.value(transition.model_dump()) | {"images": images}

    _write_with_images(repo.path(PAGES), page_configs()["default"].features, data.transitions("train"), row)


def write_images(store: ImageStore, names: Sequence[str], repo: Repo) -> None:
    for shard, start in enumerate(range(0, len(names), IMAGES_PER_SHARD)):
        path, chosen = repo.path(f"{IMAGES}/{shard:05}.parquet"), names[start : start + IMAGES_PER_SHARD]
        _write_with_images(path, _IMAGE_FEATURES, chosen, lambda name: {"name": name, "image": embedded(store, name)})


def write_transitions(data: DataFolder, transitions: Repo, permutations: Repo, privacy: Privacy) -> None:
    for split in SPLITS:
        rows = [privacy.value(row.model_dump()) for row in data.transitions(split)]
        true = pa.Table.from_pylist(rows, features_of(Transition).arrow_schema)
        for config, owners in ("gt", true), ("mis", true.select(["id", "target"]).take(data.permutation(split))):
            columns = dict(zip(true.column_names, true.columns, strict=True))
            columns |= {"target": owners["target"], "true_target": true["target"], "target_id": owners["id"]}
            _write(transitions, config, split, columns, _TransitionRow)
        _write(permutations, "default", split, {"id": true["id"], "target_id": owners["id"]}, _PermutationRow)


def transition_configs() -> dict[str, Config]:
    return {name: _parquet_config(name, _TransitionRow) for name in ("gt", "mis")}


def page_configs() -> dict[str, Config]:
    features = features_of(Transition, visual=True)
    del features["target"]
    features["images"] = List(Image())
    return {"default": Config(features, {"train": [PAGES]})}


def permutation_configs() -> dict[str, Config]:
    return {"default": _parquet_config("default", _PermutationRow)}


def _parquet_config(name: str, kind: type[BaseModel]) -> Config:
    return Config(features_of(kind), {split: [table_path(name, split)] for split in SPLITS})


def _write(repo: Repo, config: str, split: DataSplit, columns: dict[str, Any], kind: type[BaseModel]) -> None:
    table = pa.table(columns, schema=features_of(kind).arrow_schema)
    pq.write_table(table, repo.path(table_path(config, split)), row_group_size=ROW_GROUP, compression="zstd")


def _write_with_images(path: Path, features: Features, items: Sequence[T], row: Callable[[T], dict[str, Any]]) -> None:
    """A few rows at a time, so that memory does not grow with the images."""
    schema = features.arrow_schema
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for start in range(0, len(items), IMAGE_ROW_GROUP):
            writer.write_table(pa.Table.from_pylist(list(map(row, items[start : start + IMAGE_ROW_GROUP])), schema))


def _feature(annotation: Any, visual: bool) -> Any:
    inner = [argument for argument in get_args(annotation) if argument is not NoneType]
    if get_origin(annotation) in (Union, UnionType):
        return _feature(inner[0], visual)
    if get_origin(annotation) is list:
        return List(_feature(inner[0], visual))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return dict(features_of(annotation, visual=visual))
    return Value(_SCALARS.get(annotation, "string"))
