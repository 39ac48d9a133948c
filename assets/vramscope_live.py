"""Writes the file of `record --live`: one line of JSON for each look at the allocator, as docs/watching.md says.

While PyTorch's history is short, a look copies its new events. Every look hands over the whole history, so once that
costs too much, a look takes only the heap, and writes the events that would turn the last heap into this one.
"""

import json
import os
import time
from typing import Any, Dict, List, NamedTuple, Optional, Set, Tuple

VERSION = 1
MAGIC = b'{"vramscope_live":'
# When the file passes this size, it is written anew from the heaps that are kept, in half of it.
MOST_BYTES = 16 << 20
MOST_KEPT = 48
MOST_OOMS = 16
SMALL_PAGE = 2 << 20
ACTIONS = {"alloc", "free_requested", "free_completed", "oom"}
ACTIONS |= {"segment_alloc", "segment_free", "segment_map", "segment_unmap"}

Stack = Tuple[Tuple[str, int, str], ...]


class Event(NamedTuple):
    device: int
    action: str
    # For an `oom`, what the device had free.
    address: int
    size: int
    stream: int
    stack: Stack


class Segment(NamedTuple):
    device: int
    address: int
    size: int
    stream: int
    expandable: bool
    small: bool


class Block(NamedTuple):
    alloc: Event
    # None in an expandable segment, whose ends move under its blocks.
    segment: Optional[Segment]


class Heap(NamedTuple):
    segments: Set[Segment]
    # Whether each is pending.
    blocks: Dict[Block, bool]


class Look(NamedTuple):
    time: float
    heap: Heap
    oom: Optional[Event]


def unmatched(segments: Set[Segment], others: Set[Segment]) -> List[Segment]:
    """The memory of `segments` that `others` lack. Mapped runs may overlap in part."""
    parts = []
    runs = sorted(other for other in others if other.expandable)
    for segment in sorted(segments - others):
        start, end = segment.address, segment.address + segment.size
        for run in runs if segment.expandable else []:
            if run.device == segment.device and run.address < end and start < run.address + run.size:
                parts.append(segment._replace(address=start, size=run.address - start))
                start = run.address + run.size
        parts.append(segment._replace(address=start, size=end - start))
    return [part for part in parts if part.size > 0]


def bridge(old: Heap, new: Heap) -> List[Event]:
    events = []
    for block, was_pending in old.blocks.items():
        is_pending = new.blocks.get(block)
        if is_pending is not False and not was_pending:
            events.append(block.alloc._replace(action="free_requested", stack=()))
        if is_pending is None or was_pending and not is_pending:
            events.append(block.alloc._replace(action="free_completed", stack=()))
    for part in unmatched(old.segments, new.segments):
        action = "segment_unmap" if part.expandable else "segment_free"
        events.append(Event(part.device, action, part.address, part.size, part.stream, ()))
    for part in unmatched(new.segments, old.segments):
        action = "segment_map" if part.expandable else "segment_alloc"
        # Only its size tells which pool a mapping is for.
        step = SMALL_PAGE if part.expandable and part.small else part.size
        for address in range(part.address, part.address + part.size, step):
            events.append(Event(part.device, action, address, step, part.stream, ()))
    for block, is_pending in new.blocks.items():
        if block not in old.blocks or old.blocks[block] and not is_pending:
            events.append(block.alloc)
            if is_pending:
                events.append(block.alloc._replace(action="free_requested", stack=()))
    return events


def stack_of(entry: Dict[str, Any]) -> Stack:
    return tuple([(frame["filename"], frame["line"], frame["name"]) for frame in entry.get("frames") or ()])


def event_of(device: int, event: Dict[str, Any]) -> Event:
    address = event["device_free"] if event["action"] == "oom" else event["addr"]
    return Event(device, event["action"], address, event["size"], event["stream"], stack_of(event))


def heap_of(segments: List[Dict[str, Any]], last: Heap) -> Heap:
    heap = Heap(set(), {})
    # The heaps that are kept share their blocks, and blocks their stacks.
    known = {block: block for block in last.blocks}
    stacks: Dict[Stack, Stack] = {}
    for each in segments:
        is_expandable, is_small = bool(each.get("is_expandable")), each["segment_type"] == "small"
        segment = Segment(each["device"], each["address"], each["total_size"], each["stream"], is_expandable, is_small)
        heap.segments.add(segment)
        address = segment.address
        for entry in each["blocks"]:
            if entry["state"] != "inactive":
                stack = stack_of(entry)
                size = entry["requested_size"] or entry["size"]
                alloc = Event(segment.device, "alloc", address, size, segment.stream, stacks.setdefault(stack, stack))
                block = Block(alloc, None if is_expandable else segment)
                heap.blocks[known.get(block, block)] = entry["state"] != "active_allocated"
            address += entry["size"]
    return heap


class Lines:
    """Spells the lines of one file, in which each frame and each stack is given once."""

    def __init__(self) -> None:
        self.frames: Dict[Tuple[str, int, str], int] = {}
        self.stacks: Dict[Stack, int] = {(): 0}

    def number(self, stack: Stack, line: Dict[str, Any]) -> int:
        if stack not in self.stacks:
            for frame in stack:
                if frame not in self.frames:
                    self.frames[frame] = len(self.frames)
                    file, number, name = frame
                    line.setdefault("frames", []).append([file.encode(errors="replace").decode(), number, name])
            self.stacks[stack] = len(self.stacks)
            line.setdefault("stacks", []).append([self.frames[frame] for frame in stack])
        return self.stacks[stack]

    def spell(self, line: Dict[str, Any], gap: List[Event], events: List[Event]) -> bytes:
        for key, each in ("gap", gap), ("events", events):
            if each:
                line[key] = [[*event[:-1], self.number(event.stack, line)] for event in each]
        return json.dumps(line, separators=(",", ":")).encode() + b"\n"


class LiveFile:
    def __init__(self, path: str, header: Dict[str, Any], most_events: int) -> None:
        self.path = os.path.realpath(path)
        self.header = dict(vramscope_live=VERSION, **header)
        self.most_events = most_events
        self.is_exact = True
        # By device, how many events of its history have been written.
        self.written: Dict[int, int] = {}
        self.facts: Dict[str, Any] = {}
        self.last = Look(time.time(), Heap(set(), {}), None)
        self.kept: List[Look] = []
        self.ooms: List[Look] = []
        self.peaks: Dict[int, Tuple[int, Look]] = {}
        self.looks = 0
        self.stride = 1
        self.lines = Lines()
        self.size = 0
        self.rewrite()

    def add(self, segments: List[Dict[str, Any]], traces: List[List[Dict[str, Any]]], facts: Dict[str, Any]) -> None:
        """`traces` is empty for a look at the heap alone."""
        self.is_exact = self.is_exact and all(len(trace) < self.most_events for trace in traces)
        heap = heap_of(segments, self.last.heap)
        events: List[Event] = []
        oom = None
        for device, trace in enumerate(traces):
            if self.is_exact:
                new = trace[self.written.get(device, 0) :]
                events += [event_of(device, event) for event in new if event["action"] in ACTIONS]
                self.written[device] = len(trace)
            # Only then is this the heap in which the request failed.
            last = next((event for event in reversed(trace) if event["action"] in ACTIONS), None)
            if last and last["action"] == "oom" and facts.get("failed_at") not in (None, self.facts.get("failed_at")):
                oom = event_of(device, last)
        gap = [] if self.is_exact else bridge(self.last.heap, heap)
        if oom and not self.is_exact:
            events.append(oom)

        self.last = Look(round(time.time(), 2), heap, oom)
        self.remember(self.last)
        self.append(self.lines.spell(dict(self.news(facts), time=self.last.time), gap, events))

    def note(self, facts: Dict[str, Any]) -> None:
        news = self.news(facts)
        if news:
            self.append(self.lines.spell(news, [], []))

    def news(self, facts: Dict[str, Any]) -> Dict[str, Any]:
        news = {key: value for key, value in facts.items() if self.facts.get(key) != value}
        self.facts.update(news)
        return news

    def remember(self, look: Look) -> None:
        if self.looks % self.stride == 0:
            self.kept.append(look)
        self.looks += 1
        if len(self.kept) > MOST_KEPT:
            self.kept = self.kept[::2]
            self.stride *= 2
        if look.oom:
            self.ooms = self.ooms[1 - MOST_OOMS :] + [look]
        live: Dict[int, int] = {}
        for block in look.heap.blocks:
            live[block.alloc.device] = live.get(block.alloc.device, 0) + block.alloc.size
        for device, size in live.items():
            if device not in self.peaks or size > self.peaks[device][0]:
                self.peaks[device] = size, look

    def append(self, line: bytes) -> None:
        # Closing the file is what shows the line to the other machines of a shared file system.
        with open(self.path, "ab") as file:
            file.write(line)
        self.size += len(line)
        if self.size > self.size_to_thin:
            self.rewrite()

    def end(self) -> None:
        self.append(self.lines.spell(dict(time=round(time.time(), 2), end=True), [], []))

    def spell_all(self, looks: List[Look]) -> bytes:
        self.lines = Lines()
        text = [self.lines.spell(dict(self.header), [], []), self.lines.spell(dict(self.facts), [], [])]
        heap = Heap(set(), {})
        distinct = {id(look): look for look in looks}
        for look in sorted(distinct.values(), key=lambda look: (look is self.last, look.time)):
            text.append(self.lines.spell(dict(time=look.time), bridge(heap, look.heap), [look.oom] if look.oom else []))
            heap = look.heap
        return b"".join(text)

    def rewrite(self) -> None:
        always = self.ooms + [look for _, look in self.peaks.values()] + [self.last]
        text = self.spell_all(self.kept + always)
        while len(text) > MOST_BYTES // 2 and self.kept:
            self.kept = self.kept[1::2]
            self.stride *= 2
            text = self.spell_all(self.kept + always)
        unfinished = "%s.%d.part" % (self.path, os.getpid())
        try:
            with open(unfinished, "wb") as file:
                file.write(text)
            os.replace(unfinished, self.path)
        finally:
            if os.path.exists(unfinished):
                os.remove(unfinished)
        self.size = len(text)
        # What must be kept may itself be large, and must not be written anew at every look.
        self.size_to_thin = max(MOST_BYTES, 2 * self.size)


def is_live_file(path: str) -> bool:
    with open(path, "rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))


def holds_oom(path: str) -> bool:
    with open(path, "rb") as file:
        return any(b',"oom",' in line for line in file)
