"""A request as it is, and every way of changing one of its fields."""

import dataclasses
import types
import typing
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from harness import wire
from harness.wire import Message

Fields = dict[str, Any]
# Given a field's value and the name of something that does not exist, gives another value.
Change = Callable[[Any, str], Any]

UNKNOWN_ID = uuid.UUID(int=7 << 100 | 7)


def _fixed(*values: object) -> dict[str, Change]:
    return {str(value): lambda _old, _absent, new=value: new for value in values}  # type: ignore[misc]


_NULL: dict[str, Change] = {"null": lambda *_: None}
_BYTES: dict[str, Change] = {"empty": lambda *_: b"", "noise": lambda *_: b"noise" * 20}
_LIST: dict[str, Change] = {"empty": lambda *_: [], "twice": lambda old, _: [*(old or [])] * 2}
_BY_TYPE: dict[str, dict[str, Change]] = {
    "string": {
        "empty": lambda *_: "",
        "unknown": lambda _, absent: absent,
        "illegal": lambda _, absent: f"{absent}/ ?",
    },
    "bool": {"flipped": lambda old, _: not old},
    # -1 often has a meaning of its own, and nothing is numbered 99.
    "int": _fixed(-9, -1, 0, 99),
    "float": _fixed(-1.0, 0.0, 0.5),
    "timedelta": _fixed(-1, 0),
    "uuid": {"unknown": lambda *_: UNKNOWN_ID},
    "bytes": _BYTES,
    "records": _BYTES,
}


@dataclass(frozen=True)
class Variation:
    # Field names. Of a list, the first element is followed.
    path: tuple[str, ...] = ()
    label: str = ""
    change: Change = lambda old, _: old

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}={self.label}" if self.path else "valid"

    def apply(self, fields: Fields, absent: str) -> Fields:
        def descend(value: Any, path: tuple[str, ...]) -> Any:
            if not path:
                return self.change(value, absent)
            if isinstance(value, list):
                return [descend(value[0], path), *value[1:]]
            return {**value, path[0]: descend(value[path[0]], path[1:])}

        return dict(descend(fields, self.path))


def spelt_out(api: str, version: int, fields: Fields) -> Fields:
    """The fields that this version has, with those that were left to their defaults."""

    def plain(value: Message) -> Any:
        if dataclasses.is_dataclass(value):
            return {it.name: plain(getattr(value, it.name)) for it in dataclasses.fields(value)}
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return value // timedelta(milliseconds=1) if isinstance(value, timedelta) else value

    return dict(plain(wire.build(api, version, fields)))


def of(api: str, version: int, fields: Fields) -> Iterator[Variation]:
    """`fields` must be spelt out. Changes that would change nothing are left out."""
    yield Variation()
    yield from _within(wire.request_schema(api, version), fields, ())


def _within(schema: Any, values: Fields, path: tuple[str, ...]) -> Iterator[Variation]:
    for field in dataclasses.fields(schema):
        value, here = values[field.name], (*path, field.name)
        for label, change in _changes(field, value).items():
            if change(value, "absent") != value:
                yield Variation(here, label, change)
        nested = wire.nested_schema(field.type)
        if nested and value:
            yield from _within(nested, value[0] if isinstance(value, list) else value, here)


def _changes(field: dataclasses.Field[Any], value: Any) -> dict[str, Change]:
    is_union = typing.get_origin(field.type) in (types.UnionType, typing.Union)
    members = typing.get_args(field.type) if is_union else (field.type,)
    null = _NULL if types.NoneType in members else {}
    kafka_type = field.metadata.get("kafka_type", "")
    single = next((it for name, it in _BY_TYPE.items() if kafka_type.startswith(name)), {})
    if not any(typing.get_origin(member) is tuple for member in members):
        return single | null
    elements = {f"[{label}]": _in_a_list(change) for label, change in single.items() if value}
    return _LIST | null | elements


def _in_a_list(change: Change) -> Change:
    return lambda old, absent: [change(old[0], absent), *old[1:]]
