"""The segments and busy blocks of a process, and the events that turn one such heap into another."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from typing import Iterable, NamedTuple

from .events import DEFAULT_POOL, Entry, Event, Pool, Stacks

SMALL_PAGE = 2 << 20
OPPOSITES = dict(
    segment_alloc="segment_free", segment_free="segment_alloc", segment_map="segment_unmap", segment_unmap="segment_map"
)


class Segment(NamedTuple):
    """A whole one, or a mapped run of an expandable one."""

    address: int
    size: int
    device: int
    stream: int
    pool: Pool
    # Only a mapped run says so.
    is_small: bool = False

    @property
    def end(self) -> int:
        return self.address + self.size

    def event(self, action: str) -> Event:
        return Event(self.device, action, self.address, self.size, self.stream, (), self.pool)


def without(runs: Iterable[Segment], others: Iterable[Segment]) -> list[Segment]:
    """The parts of `runs` that `others` do not cover, in address order."""
    cuts = sorted((other.address, other.end) for other in others)
    parts = []
    for run in sorted(runs, key=lambda run: run.address):
        start = run.address
        for cut_start, cut_end in cuts:
            if cut_start < run.end and start < cut_end:
                parts.append(run._replace(address=start, size=cut_start - start))
                start = cut_end
        parts.append(run._replace(address=start, size=run.end - start))
    return [part for part in parts if part.size > 0]


class Heap:
    """Of all its GPUs, which share one range of addresses."""

    def __init__(self) -> None:
        self.whole: dict[int, Segment] = {}
        self.mapped: list[Segment] = []
        # The `alloc` of each busy block, by address.
        self.blocks: dict[int, Event] = {}
        self.pending: set[int] = set()

    @staticmethod
    def of(segments: list[Entry], stacks: Stacks) -> Heap:
        heap = Heap()
        busy = []
        for each in segments:
            pool = each.get("segment_pool_id", DEFAULT_POOL)
            segment = Segment(each["address"], each["total_size"], each["device"], each["stream"], pool)
            if each.get("is_expandable"):
                heap.mapped.append(segment._replace(is_small=each["segment_type"] == "small"))
            else:
                heap.whole[segment.address] = segment
            address = segment.address
            for block in each["blocks"]:
                if block["state"] != "inactive":
                    busy.append((segment, address, block))
                address += block["size"]
        for (segment, address, block), stack in zip(busy, stacks.of([block for _, _, block in busy])):
            size = block["requested_size"] or block["size"]
            heap.blocks[address] = Event(segment.device, "alloc", address, size, segment.stream, stack, segment.pool)
            if block["state"] != "active_allocated":
                heap.pending.add(address)
        return heap

    def copy(self) -> Heap:
        heap = Heap()
        heap.whole, heap.mapped = dict(self.whole), list(self.mapped)
        heap.blocks, heap.pending = dict(self.blocks), set(self.pending)
        return heap

    def requested(self) -> Counter[int]:
        """By GPU."""
        totals: Counter[int] = Counter()
        for block in self.blocks.values():
            totals[block.device] += block.size
        return totals

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            action = event.action
            if action == "alloc":
                self.blocks[event.address] = event
            elif action == "free_requested":
                self.pending.add(event.address)
            elif action == "free_completed":
                self.blocks.pop(event.address, None)
                self.pending.discard(event.address)
            elif action != "oom":
                self.change_segments(event)

    def undo(self, events: list[Event]) -> None:
        """A block that comes back has no stack, since its free does not say where it was made."""
        for event in reversed(events):
            action = event.action
            if action == "alloc":
                self.blocks.pop(event.address, None)
            elif action == "free_requested":
                self.pending.discard(event.address)
            elif action == "free_completed":
                self.blocks[event.address] = event._replace(action="alloc", stack=())
                self.pending.add(event.address)
            elif action != "oom":
                self.change_segments(event._replace(action=OPPOSITES[action]))

    def change_segments(self, event: Event) -> None:
        segment = Segment(event.address, event.size, event.device, event.stream, event.pool)
        if event.action == "segment_alloc":
            self.whole[event.address] = segment
        elif event.action == "segment_free":
            self.whole.pop(event.address, None)
        elif event.action == "segment_unmap":
            self.mapped = without(self.mapped, [segment])
        else:
            # A small request takes one small page at the most.
            self.map(segment._replace(is_small=event.size == SMALL_PAGE))

    def map(self, new: Segment) -> None:
        for run in [run for run in self.mapped if run.end == new.address or run.address == new.end]:
            if (run.device, run.stream, run.pool) == (new.device, new.stream, new.pool):
                self.mapped.remove(run)
                new = run._replace(address=min(run.address, new.address), size=run.size + new.size)
        self.mapped.append(new)


def is_same_block(old: Event, new: Event | None) -> bool:
    """As far as can be told. A stack may be unknown, and so may a block's pool."""
    if old is new:
        return True
    if new is None or (old.size, old.stream) != (new.size, new.stream):
        return False
    return old.stack == new.stack or not new.stack


def bridge(old: Heap, new: Heap) -> list[Event]:
    """Made-up events that lead from one to the other."""
    freed = sorted(set(old.whole.values()) - set(new.whole.values()), key=lambda segment: segment.address)
    starts = [segment.address for segment in freed]
    events = []
    staying = set()
    for address, block in old.blocks.items():
        was_pending, is_pending = address in old.pending, address in new.pending
        before = bisect_right(starts, address) if starts else 0
        loses_segment = before > 0 and address < freed[before - 1].end
        stays = not loses_segment and is_same_block(block, new.blocks.get(address)) and (is_pending or not was_pending)
        if not was_pending and (is_pending or not stays):
            events.append(block._replace(action="free_requested", stack=()))
        if stays:
            staying.add(address)
        else:
            events.append(block._replace(action="free_completed", stack=()))

    events += [segment.event("segment_free") for segment in freed]
    events += [part.event("segment_unmap") for part in without(old.mapped, new.mapped)]
    events += [each.event("segment_alloc") for each in new.whole.values() if each != old.whole.get(each.address)]
    for part in without(new.mapped, old.mapped):
        # Only its size tells which pool a mapping is for.
        step = SMALL_PAGE if part.is_small else part.size
        for address in range(part.address, part.end, step):
            events.append(part._replace(address=address, size=step).event("segment_map"))

    for address, block in new.blocks.items():
        if address not in staying:
            events.append(block)
            if address in new.pending:
                events.append(block._replace(action="free_requested", stack=()))
    return events
