"""The latest events of each GPU. They are in PyTorch's ring until they are drained, and are then kept here."""

from __future__ import annotations

import functools
import marshal
import os
from _thread import RLock
from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

import torch

from .allocator import Allocator, Counters, Part
from .events import Entry, Event, Stack, Stacks, events_of, frames_of

# A drained ring must hold what comes between two drains, however few events a snapshot is to have.
MIN_DRAINED_RING = 100_000


class Drain(NamedTuple):
    # By GPU.
    events: list[list[Event]]
    counters: list[Counters]
    # Whether the events are all that happened since the last drain.
    is_whole: bool
    # Without its events.
    snapshot: Entry
    optimizer_steps: int
    names_pools: bool


class Batch(NamedTuple):
    # As bytes, which are small and of no concern to the collector.
    entries: bytes
    # One for each entry.
    stacks: list[Stack]


class Kept:
    """The last of a list of entries, as PyTorch gave them."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.batches: deque[Batch] = deque()
        self.count = 0

    def add(self, entries: list[Entry], stacks: list[Stack]) -> None:
        if not entries:
            return
        for entry in entries:
            if "frames" in entry:
                entry["frames"] = None
        self.batches.append(Batch(marshal.dumps(entries), stacks))
        self.count += len(entries)
        while self.count - len(self.batches[0].stacks) >= self.limit:
            self.count -= len(self.batches.popleft().stacks)

    def before(self, later: list[Entry]) -> list[Entry]:
        """These and then `later`, up to the limit."""
        if len(later) >= self.limit:
            return later[-self.limit :]
        frames = frames_of({stack for batch in self.batches for stack in batch.stacks})
        entries = []
        for batch in self.batches:
            for entry, stack in zip(marshal.loads(batch.entries), batch.stacks):
                if "frames" in entry:
                    entry["frames"] = frames[stack]
                entries.append(entry)
        return (entries + later)[-self.limit :]


def accounts_for(events: list[Event], earlier: Counters, now: Counters) -> bool:
    """Whether the counters show no more than these events. They show less if the program has reset them."""
    counts = Counter([event.action for event in events])

    def bytes_of(*actions: str) -> int:
        return sum(event.size for event in events if event.action in actions) if counts.keys() & actions else 0

    taken, released = bytes_of("segment_alloc", "segment_map"), bytes_of("segment_free", "segment_unmap")
    seen = counts["alloc"], counts["free_requested"], counts["free_completed"], counts["oom"], taken, released
    return (
        all(after - before <= count for count, before, after in zip(seen, earlier, now))
        and now.blocks - earlier.blocks == counts["alloc"] - counts["free_completed"]
        and now.reserved - earlier.reserved == taken - released
    )


class History:
    def __init__(self) -> None:
        self.allocator = Allocator()
        self.ring_size = 0
        self.is_drained = False
        self.stacks = Stacks()
        # What has been drained.
        self.kept: dict[int, Kept] = {}
        self.annotations = Kept(0)
        # By GPU, as of the last drain.
        self.counters: list[Counters] = []
        # By GPU, how many entries of a ring that cannot be cleared have been drained.
        self.passed: dict[int, int] = defaultdict(int)
        # The program's own threads take snapshots too.
        self.lock = RLock()
        # The process that records, while one does.
        self.pid: int | None = None
        self.is_wanted_by_program = False

        # Below their Python functions, which a program may import by name.
        self.ignore_calls_of("_cuda_record_memory_history")
        self.ignore_calls_of("_cuda_record_memory_history_legacy")

    def ignore_calls_of(self, name: str) -> None:
        """They would erase the history, or scramble its order."""
        record = getattr(torch._C, name)

        def record_unless_we_do(*arguments: object) -> None:
            if self.pid:
                self.is_wanted_by_program = bool(arguments[0])
            else:
                record(*arguments)

        setattr(torch._C, name, record_unless_we_do)

    def prepare_to_drain(self, max_events: int) -> None:
        self.is_drained = True
        self.kept = defaultdict(lambda: Kept(max_events))
        self.annotations = Kept(max_events)
        self.give_back_to_program()

    def give_back_to_program(self) -> None:
        take = torch.cuda.memory._snapshot

        @functools.wraps(take)
        def snapshot(device: Any = None, *args: Any, **kwargs: Any) -> Any:
            if os.getpid() != self.pid:
                return take(device, *args, **kwargs)
            with self.lock:
                whole = self.with_kept(take(device))
            if any(args) or kwargs.get("augment_with_fx_traces"):
                return torch.cuda.memory._augment_memory_snapshot_stack_traces(whole)
            return whole

        torch.cuda.memory._snapshot = snapshot

    def start(self, max_events: int, takes_over: bool) -> bool:
        """Gives whether it starts empty. It `takes_over` the program's own only as CUDA starts, when that is empty."""
        if self.pid:
            return False
        self.is_wanted_by_program = torch._C._cuda_isHistoryEnabled()
        is_in_use = self.is_wanted_by_program and not takes_over
        self.ring_size = max(max_events, MIN_DRAINED_RING) if self.is_drained else max_events
        if not is_in_use:
            self.allocator.start(self.ring_size)
        self.counters = [Counters() for _ in self.allocator.devices]
        self.pid = os.getpid()
        return not is_in_use

    def stop(self) -> None:
        if self.pid and not self.is_wanted_by_program:
            self.allocator.stop()
        self.pid = None

    def snapshot(self, part: Part = Part.ALL) -> Entry:
        with self.lock:
            return self.with_kept(self.allocator.snapshot(part))

    def with_kept(self, snapshot: Entry) -> Entry:
        if not self.is_drained:
            return snapshot
        traces = snapshot["device_traces"]
        for device, trace in enumerate(traces):
            traces[device] = self.kept[device].before(trace)
        if "external_annotations" in snapshot:
            snapshot["external_annotations"] = self.annotations.before(snapshot["external_annotations"])
        return snapshot

    def in_ring(self, counters: list[Counters]) -> int:
        """About how many events a drain would now have to read."""
        unread = [now.events_since(earlier) for now, earlier in zip(counters, self.counters)]
        return sum(min(count + self.passed[device], self.ring_size) for device, count in enumerate(unread))

    def size(self, counters: list[Counters]) -> int:
        """About how many events and blocks a snapshot would now have."""
        kept = sum(each.count for each in self.kept.values())
        return kept + self.in_ring(counters) + sum(each.blocks for each in counters)

    def drain(self, with_heap: bool) -> Drain:
        with self.lock:
            snapshot, counters = self.allocator.drain(Part.ALL if with_heap else Part.EVENTS)
            traces = snapshot.pop("device_traces")
            names_pools = any("pool_id" in trace[0] for trace in traces if trace)
            all_events = []
            is_whole = True
            for device, trace in enumerate(traces):
                is_full = len(trace) >= self.ring_size
                if not self.allocator.can_clear:
                    passed, self.passed[device] = self.passed[device], len(trace)
                    trace = trace if is_full else trace[passed:]
                stacks = self.stacks.of(trace)
                events = events_of(device, trace, stacks)
                if is_full or not accounts_for(events, self.counters[device], counters[device]):
                    is_whole = False
                    # A snapshot's events must lead to its heap with no break.
                    self.kept.pop(device, None)
                if self.allocator.can_clear:
                    self.kept[device].add(trace, stacks)
                all_events.append(events)
            self.counters = counters
            steps = self.keep_annotations(snapshot.pop("external_annotations", []))
            return Drain(all_events, counters, is_whole, snapshot, steps, names_pools)

    def keep_annotations(self, annotations: list[Entry]) -> int:
        """Gives how many of them start an optimizer's step."""
        if not self.allocator.can_clear:
            return 0
        self.annotations.add(annotations, [()] * len(annotations))
        return sum(each["stage"] == "START" and each["name"].startswith("Optimizer.step#") for each in annotations)
