"""A JSON schema of ``[tool.compilegate]``, for editors."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

from msgspec import inspect

from compilegate.catalog.configs import ConfigRow
from compilegate.catalog.project import ProjectRow
from compilegate.catalog.suite_rows import ModelRow, SuiteRow
from compilegate.envs.pins import PinRow
from compilegate.support.files import as_json

from .keys import keys_of

_SCALARS = MappingProxyType(
    {
        inspect.StrType: "string",
        inspect.BoolType: "boolean",
        inspect.FloatType: "number",
    }
)


def as_schema() -> str:
    """It describes a whole ``pyproject.toml``, of which it constrains only our table."""
    model, suite, project = map(_table, (ModelRow, SuiteRow, ProjectRow))
    suite["properties"]["models"]["additionalProperties"] = {"anyOf": [{"type": "string"}, model]}
    suite["properties"]["defaults"].update(model)
    for key, row in (("configs", _table(ConfigRow)), ("suites", suite), ("pins", _table(PinRow))):
        project["properties"][key]["additionalProperties"] = row
    tool = {"type": "object", "properties": {"compilegate": project}}
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "compilegate"}
    return as_json({**head, "type": "object", "properties": {"tool": tool}})


def _table(row: Any) -> dict[str, Any]:
    keys = {key.name: {"description": key.meaning, **_value(key.kind)} for key in keys_of(row)}
    return {"type": "object", "additionalProperties": False, "properties": keys}


def _value(kind: inspect.Type) -> dict[str, Any]:
    match kind:
        case inspect.DataclassType(cls=row):
            return _table(row)
        case inspect.LiteralType(values=choices):
            return {"enum": [choice for choice in choices if choice]}
        case inspect.VarTupleType(item_type=inspect.DataclassType() as item):
            return {"type": "array", "items": _value(item)}
        case inspect.VarTupleType(item_type=item):  # one text stands for a list of one
            return {"anyOf": [_value(item), {"type": "array", "items": _value(item)}]}
        case inspect.DictType(value_type=item):
            return {"type": "object", "additionalProperties": _value(item)}
        case inspect.IntType(ge=least):
            return {"type": "integer", "minimum": least or 0}
    return {"type": _SCALARS[type(kind)]} if type(kind) in _SCALARS else {}
