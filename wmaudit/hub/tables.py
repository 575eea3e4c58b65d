"""Typed tables: a dataset's features come from the records' own fields, so the two cannot drift apart."""

from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features, List, Value
from pydantic import BaseModel

from wmaudit.hub.datasets import SPLITS, table_path
from wmaudit.hub.privacy import Privacy
from wmaudit.hub.repo import Repo
from wmaudit.records import DataSplit, Transition
from wmaudit.store.run import DataFolder

ROW_GROUP = 2000
_SCALARS = {bool: "bool", int: "int64", float: "float64"}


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


def features_of(*kinds: type[BaseModel]) -> Features:
    return Features({name: _feature(field.annotation) for kind in kinds for name, field in kind.model_fields.items()})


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


def permutation_configs() -> dict[str, Config]:
    return {"default": _parquet_config("default", _PermutationRow)}


def _parquet_config(name: str, kind: type[BaseModel]) -> Config:
    return Config(features_of(kind), {split: [table_path(name, split)] for split in SPLITS})


def _write(repo: Repo, config: str, split: DataSplit, columns: dict[str, Any], kind: type[BaseModel]) -> None:
    table = pa.table(columns, schema=features_of(kind).arrow_schema)
    pq.write_table(table, repo.path(table_path(config, split)), row_group_size=ROW_GROUP, compression="zstd")


def _feature(annotation: Any) -> Any:
    inner = [argument for argument in get_args(annotation) if argument is not NoneType]
    if get_origin(annotation) in (Union, UnionType):
        return _feature(inner[0])
    if get_origin(annotation) is list:
        return List(_feature(inner[0]))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return dict(features_of(annotation))
    return Value(_SCALARS.get(annotation, "string"))
