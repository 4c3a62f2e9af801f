"""Turns the OpenAPI schemas into the declarations that the console is type-checked against."""

import json
import re
from typing import Any

from harness.paths import REPOSITORY

DECLARATIONS = REPOSITORY / "crates/admin/console/core/schema.d.ts"

_HEAD = """\
// The HTTP API's types, written from its OpenAPI description by `tests/console/run --write-types`.

declare namespace Api {
  /** An offset, or a distance between two. It is a bigint where a double would round it. */
  type Int64 = number | bigint;
"""
# Sizes, rates and times are 64-bit too, but never come near 2^53.
_EXACT = re.compile(r"(^|_)(offset|watermark|lag|earliest|latest|committed|skipped|lose_from)$")
_SIMPLE = {"integer": "number", "array": "unknown[]"}


def _type(schema: Any, field: str) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    for key, operator in (("oneOf", " | "), ("allOf", " & ")):
        if key in schema:
            return operator.join(_type(it, field) for it in schema[key])
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    kind = schema.get("type", "unknown")
    if isinstance(kind, list):
        return " | ".join(_type({**schema, "type": it}, field) for it in kind)
    if kind == "array" and schema.get("items"):
        item = _type(schema["items"], field)
        return f"({item})[]" if " " in item else f"{item}[]"
    if kind == "object" and "properties" in schema:
        return f"{{ {' '.join(_fields(schema))} }}"
    if kind == "object":
        return f"{{ [key: string]: {_type(schema.get('additionalProperties') or {}, field)} }}"
    if kind == "integer" and schema.get("format") == "int64" and _EXACT.search(field):
        return "Int64"
    return _SIMPLE.get(kind, str(kind))


def _fields(schema: Any) -> list[str]:
    # An answer has every field, with null for what is not known.
    return [f"{name}: {_type(it, name)};" for name, it in schema["properties"].items()]


def declarations(description: Any) -> dict[str, list[str]]:
    """Each type's fields, or its one definition."""
    return {
        name: _fields(schema) if "properties" in schema else [f"= {_type(schema, '')};"]
        for name, schema in description["components"]["schemas"].items()
    }


def written(types: dict[str, list[str]]) -> str:
    """The types that the console names, and those that they are made of."""
    sources = "".join(it.read_text() for it in DECLARATIONS.parent.parent.rglob("*.js"))
    used: set[str] = set()
    due = set(re.findall(r"\bApi\.(\w+)", sources))
    while due := (due & types.keys()) - used:
        used |= due
        due = {word for name in due for word in re.findall(r"\w+", " ".join(types[name]))}

    def declare(name: str, lines: list[str]) -> str:
        if lines[0].startswith("="):
            return f"  type {name} {lines[0]}\n"
        return f"  interface {name} {{\n" + "".join(f"    {it}\n" for it in lines) + "  }\n"

    return _HEAD + "".join(declare(name, types[name]) for name in sorted(used)) + "}\n"


def committed() -> dict[str, list[str]]:
    text = DECLARATIONS.read_text().removeprefix(_HEAD)
    types = {name: [rest] for name, rest in re.findall(r"^  type (\w+) (.*)$", text, re.M)}
    for name, body in re.findall(r"^  interface (\w+) \{\n(.*?)^  \}", text, re.M | re.S):
        types[name] = [line.strip() for line in body.splitlines()]
    return types
