"""How Python spells the way from one object to another."""

from __future__ import annotations

import re
from collections import deque
from contextlib import suppress
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

# For a reference that has no spelling, such as from a set or a generator.
UNKNOWN_STEP = ".…"
# Any other key may be the program's data, such as a prompt.
NAME = re.compile(r"[\w.]{1,80}")


def is_a(thing: object, kind: type | tuple[type, ...]) -> bool:
    """`isinstance` would ask for `__class__`, which wakes lazy modules and proxies."""
    return issubclass(type(thing), kind)


def fields(thing: object) -> dict[str, Any]:
    """Its slots and its `__dict__`. A property would run the program's code."""
    found: dict[str, Any] = {}
    for kind in reversed(type(thing).__mro__):
        for name, member in vars(kind).items():
            is_field = name in ("__dict__", "cell_contents") and type(member) is GetSetDescriptorType
            if is_field or type(member) is MemberDescriptorType:
                with suppress(AttributeError, TypeError, ValueError):
                    found[name] = member.__get__(thing)
    return found


def subscript(key: object) -> str:
    return f"[{key!r}]" if type(key) is int or type(key) is str and NAME.fullmatch(key) else "[…]"


def steps_from(parent: Any) -> dict[int, str]:
    """By the id of each thing that it refers to."""
    steps: dict[int, str] = {}
    for kind in (list, tuple, deque):
        if is_a(parent, kind):
            steps.update((id(item), f"[{index}]") for index, item in enumerate(kind.__iter__(parent)))
    if is_a(parent, dict):
        steps.update((id(value), subscript(key)) for key, value in dict.items(parent))
    named = fields(parent)
    if type(named.get("__dict__")) is dict:
        named.update(named["__dict__"])
    steps.update((id(value), f".{name}") for name, value in named.items() if type(name) is str and NAME.fullmatch(name))
    return steps


def as_written(path: str) -> str:
    """Without the tables in which objects and modules keep their attributes."""
    path = re.sub(r"\.__dict__\['(\w+)'\]", r".\1", path)
    path = re.sub(r"\._modules\['(\d+)'\]", r"[\1]", path)
    return re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", path)


def container(path: str) -> str:
    """What a user would call the holder of many tensors: `ckpt['model']` for `ckpt['model']['fc.weight']`."""
    path = re.sub(r"\[-?\d+\]", "[…]", path.partition(UNKNOWN_STEP)[0])
    subscripts = re.search(r"(\[[^\]]*\])+$", path)
    if not subscripts:
        return path
    first, _, rest = subscripts[0].partition("]")
    return path[: subscripts.start()] + (f"{first}]" if rest and first != "[…" else "")
