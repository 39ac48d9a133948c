"""PyTorch's events and stacks, in a form that is small, and quick to compare."""

from __future__ import annotations

import json
import sys
from collections import defaultdict, deque
from typing import Any, Dict, List, NamedTuple, Tuple

# An event or a segment, as a snapshot has it.
Entry = Dict[str, Any]
# Innermost first. Each frame is the JSON of its file, line and function, since a string remembers its hash.
Stack = Tuple[str, ...]
Pool = Tuple[int, int]
Frames = List[Dict[str, Any]]

DEFAULT_POOL = (0, 0)
ACTIONS = {"alloc", "free_requested", "free_completed", "oom"}
ACTIONS |= {"segment_alloc", "segment_free", "segment_map", "segment_unmap"}
# A table that grows past this starts again, which only means that less is shared.
MAX_INTERNED = 50_000
# How many stacks with one innermost frame are tried before a new one is spelt out.
MAX_TRIED = 8


class Event(NamedTuple):
    device: int
    action: str
    # For an `oom`, what the device had free.
    address: int
    size: int
    stream: int
    stack: Stack
    pool: Pool


def events_of(device: int, trace: list[Entry], stacks: list[Stack]) -> list[Event]:
    """Without those that change nothing, such as a `snapshot`."""
    events = []
    # This is most of a drain's work in Python, and `Event(…)` would take twice as long.
    make = tuple.__new__
    for entry, stack in zip(trace, stacks):
        action = entry["action"]
        if action in ACTIONS:
            address = entry["device_free" if action == "oom" else "addr"]
            pool = entry.get("pool_id", DEFAULT_POOL)
            events.append(make(Event, (device, action, address, entry["size"], entry["stream"], stack, pool)))
    return events


def dumps(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def spell_frame(file: str, line: int, function: str) -> str:
    return sys.intern(dumps([file, line, function]))


class Stacks:
    """Gives equal stacks as one object."""

    def __init__(self) -> None:
        self.frames: dict[tuple[str, int, str], str] = {}
        self.stacks: dict[Stack, Stack] = {}

    def of(self, entries: list[Entry]) -> list[Stack]:
        """One for each. The entries are of one snapshot, in which equal frames are one object."""
        if len(self.stacks) > MAX_INTERNED:
            self.frames.clear()
            self.stacks.clear()
        by_id: dict[int, str] = {}
        # By innermost frame. Comparing two lists of the same objects is far quicker than making a key of one.
        recent: dict[int, deque[tuple[Frames, Stack]]] = defaultdict(lambda: deque(maxlen=MAX_TRIED))
        stacks: list[Stack] = []
        for entry in entries:
            frames = entry.get("frames")
            if not frames:
                stacks.append(())
                continue
            similar = recent[id(frames[0])]
            for other, stack in similar:
                if other == frames:
                    stacks.append(stack)
                    break
            else:
                stack = tuple([by_id.get(id(frame)) or self.learn(frame, by_id) for frame in frames])
                stacks.append(self.stacks.setdefault(stack, stack))
                similar.appendleft((frames, stacks[-1]))
        return stacks

    def learn(self, frame: Entry, by_id: dict[int, str]) -> str:
        key = frame["filename"], frame["line"], frame["name"]
        if key not in self.frames:
            self.frames[key] = spell_frame(*key)
        by_id[id(frame)] = self.frames[key]
        return self.frames[key]


def frames_of(stacks: set[Stack]) -> dict[Stack, Frames]:
    """Each as PyTorch gives it."""
    spelt = {frame for stack in stacks for frame in stack}
    frames = {frame: dict(zip(("filename", "line", "name"), json.loads(frame))) for frame in spelt}
    return {stack: [frames[frame] for frame in stack] for stack in stacks}
