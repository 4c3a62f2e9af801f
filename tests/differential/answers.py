"""An answer without what must differ between two clusters, and how two of those differ."""

import dataclasses
import re
import time
import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import Enum
from typing import Any

from compat.security.support.scene import Scene
from compat.support import batches
from differential.variations import UNKNOWN_ID
from harness.wire import Message

# Each place in an answer, and its value. A list of several elements has all their values there.
Answer = dict[str, str]

# Chosen by the cluster, or measured. Only whether there is a value counts.
_CHOSEN = {
    *("producer_id", "session_id", "port", "size", "partition_size"),
    *("total_bytes", "usable_bytes"),
}
_CHOSEN_FOR_THE_QUORUM = {"high_watermark", "leader_epoch", "log_end_offset"}
_WORDING = ("error_message", "documentation")
_A_DAY_MS = 86_400_000
_MEMBER_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ANY_SCENE = re.compile(r"scene-[0-9a-f]{12}")


def without_body(what: str) -> Answer:
    return {"outcome": what}


def is_refusal(answer: Answer) -> bool:
    return any(place.endswith("error_code") and code != "none" for place, code in answer.items())


def read(api: str, message: Message, scene: Scene) -> Answer:
    chosen = _CHOSEN | (_CHOSEN_FOR_THE_QUORUM if api == "describe_quorum" else set())
    places: dict[str, list[str]] = {}

    def visit(value: Any, path: tuple[str, ...]) -> None:
        if dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                if not field.name.endswith(_WORDING):
                    visit(getattr(value, field.name), (*path, field.name))
        elif isinstance(value, tuple):
            own = [it for it in value if not _is_of_another_scene(it, scene)]
            places.setdefault(f"{'.'.join(path)}#", []).append(str(len(own)))
            for element in own:
                visit(element, (*path[:-1], path[-1] + _key_of(element)))
        else:
            is_given = path[-1] in chosen and isinstance(value, int) and value > 0
            text = "<given>" if is_given else _text(value, path[-1], scene)
            places.setdefault(".".join(path), []).append(text)

    visit(message, ())
    return {place: ",".join(sorted(values)) for place, values in places.items()}


def _key_of(element: Any) -> str:
    """Long lists are compared element by element."""
    if hasattr(element, "api_key"):
        return f"[{element.api_key}]"
    return f"[{element.name}]" if hasattr(element, "config_source") else ""


def _is_of_another_scene(element: Any, scene: Scene) -> bool:
    named = set(_ANY_SCENE.findall(repr(element)))
    return bool(named) and scene.name not in named


def _text(value: Any, name: str, scene: Scene) -> str:
    match value:
        case Enum():
            return value.name
        case uuid.UUID():
            return "<unknown id>" if value == UNKNOWN_ID else "<id>"
        case timedelta():
            return str(value // timedelta(milliseconds=1))
        case datetime():
            return _text(int(value.timestamp() * 1e3), name, scene)
        case int() if abs(value - time.time() * 1e3) < _A_DAY_MS:
            return "<now>"
        case bytes() if name == "records":
            return repr([tuple(it) for batch in batches.parse(value) for it in batch.entries()])
        case str() | bytes():
            text = _MEMBER_ID.sub("<id>", repr(value)).replace(scene.name, "<scene>")
            text = text.replace(str(scene.node.folder), "<folder>")
            return text.replace(scene.cluster.id, "<cluster>")
    return str(value)


def differences(ours: Answer, theirs: Answer) -> Iterator[str]:
    """Where the outcomes or the error codes differ, the rest is not mentioned."""
    if "outcome" in ours | theirs:
        if ours != theirs:
            yield f"outcome: {_outcome(ours)} | {_outcome(theirs)}"
        return
    places = [it for it in sorted(ours.keys() & theirs.keys()) if ours[it] != theirs[it]]
    if any(it.endswith("error_code") for it in places) or _outcome(ours) != _outcome(theirs):
        if _outcome(ours) != _outcome(theirs):
            yield f"outcome: {_outcome(ours)} | {_outcome(theirs)}"
            return
        places = [it for it in places if it.endswith("error_code")]
    yield from (f"{place}: {ours[place]} | {theirs[place]}" for place in places)


def _outcome(answer: Answer) -> str:
    codes = (answer[place].split(",") for place in answer if place.endswith("error_code"))
    errors = sorted({code for each in codes for code in each} - {"none"})
    return answer.get("outcome") or "+".join(errors) or "none"
