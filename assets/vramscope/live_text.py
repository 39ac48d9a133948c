"""The text of a live file, which docs/watching.md describes. All of it is kept, so that it can be written again.

It is made of parts, each of which numbers its own stacks. When there are too many, the oldest are thinned: all that
stays of them is a few of their heaps.
"""

from __future__ import annotations

from collections import Counter
from itertools import accumulate
from typing import Any, NamedTuple

from .events import DEFAULT_POOL, Entry, Event, Stack, dumps
from .heap import Heap, bridge
from .interpreter import job_paused

VERSION = 2
PART_BYTES = 4 << 20
MAX_PARTS = 4
# Besides the one that has just begun.
PARTS_KEPT = 2
MAX_SAMPLES = 32
MAX_OOMS = 16
SECONDS_PER_THINNED_BLOCK = 5e-6
SIGNS = dict(alloc=1, free_completed=-1)


class Sample(NamedTuple):
    # How many events came before it, made-up ones included.
    position: int
    time: float
    heap: Heap
    oom: Event | None = None


def listed(key: str, items: list[str]) -> str:
    return f'"{key}":[{",".join(items)}]'


class Part:
    def __init__(self, start: Sample) -> None:
        self.start = start
        self.frames: dict[str, int] = {}
        self.stacks: list[Stack] = [()]
        # By identity, which is quicker, and nearly the same since equal stacks are one object.
        self.numbers = {id(self.stacks[0]): 0}
        self.lines: list[bytes] = []
        self.size = 0

    def add(self, line: Entry, gap: list[Event] | None, events: list[Event]) -> bytes:
        frames: list[str] = []
        stacks: list[str] = []
        pairs = [dumps(dict(line, renumber=True) if not self.lines else line)[1:-1]]
        if gap is not None:
            pairs.append(listed("gap", self.rows(gap, frames, stacks)))
        if events:
            pairs.append(listed("events", self.rows(events, frames, stacks)))
        if stacks:
            pairs += [listed("frames", frames), listed("stacks", stacks)]
        # A path that is not UTF-8 has halves of surrogate pairs, which JSON must not.
        text = ("{" + ",".join(pairs) + "}\n").encode(errors="replace")
        self.lines.append(text)
        self.size += len(text)
        return text

    def rows(self, events: list[Event], frames: list[str], stacks: list[str]) -> list[str]:
        """As JSON, in half the time that `json` takes. `frames` and `stacks` gain those that are new to this part."""
        rows = []
        for device, action, address, size, stream, stack, pool in events:
            number = self.numbers.get(id(stack))
            if number is None:
                number = self.number(stack, frames, stacks)
            if pool == DEFAULT_POOL:
                rows.append(f'[{device},"{action}",{address},{size},{stream},{number}]')
            else:
                rows.append(dumps([device, action, address, size, stream, number, pool]))
        return rows

    def number(self, stack: Stack, frames: list[str], stacks: list[str]) -> int:
        for frame in stack:
            if frame not in self.frames:
                self.frames[frame] = len(self.frames)
                frames.append(frame)
        stacks.append(dumps([self.frames[frame] for frame in stack]))
        self.numbers[id(stack)] = len(self.stacks)
        self.stacks.append(stack)
        return len(self.stacks) - 1


class LiveText:
    def __init__(self) -> None:
        self.heap = Heap()
        self.requested: Counter[int] = Counter()
        self.position = 0
        self.time = 0.0
        # Those that hold until a later line replaces them.
        self.facts: dict[str, Any] = {}
        self.thinned: list[bytes] = []
        self.parts = [Part(Sample(0, 0.0, Heap()))]
        # Of the parts that are gone, the start of one in `stride`.
        self.samples: list[Sample] = []
        self.parts_gone = 0
        self.stride = 1
        self.ooms: list[Sample] = []
        # By GPU, with the bytes requested.
        self.peaks: dict[int, tuple[int, Sample]] = {}

    def lines(self) -> list[bytes]:
        return self.thinned + [line for part in self.parts for line in part.lines]

    def add(
        self, time: float, facts: Entry, notes: Entry, after_gap: Heap | None, events: list[list[Event]]
    ) -> bytes:
        """The next line. `notes` are true only of this moment, and `events` are by GPU."""
        self.time = time
        news = {key: value for key, value in facts.items() if self.facts.get(key) != value}
        self.facts.update(news)
        gap = None if after_gap is None else self.cross_gap(after_gap)
        for own in events:
            self.follow(own)
        return self.parts[-1].add(dict(news, time=time, **notes), gap, [event for own in events for event in own])

    def cross_gap(self, heap: Heap) -> list[Event]:
        gap = bridge(self.heap, heap)
        # The blocks that stay keep their stacks, and are shared with the heaps that are kept.
        self.heap.apply(gap)
        self.heap.whole, self.heap.mapped = heap.whole, heap.mapped
        self.position += len(gap) + 1
        self.requested = self.heap.requested()
        for device, requested in self.requested.items():
            if self.is_new_peak(device, requested):
                self.peaks[device] = requested, self.sample_after([])
        return gap

    def follow(self, events: list[Event]) -> None:
        """They are of one GPU."""
        if not events:
            return
        device = events[0].device
        changes = [SIGNS.get(event.action, 0) * event.size for event in events]
        requested = list(accumulate(changes, initial=self.requested[device]))
        most = max(requested)
        if self.is_new_peak(device, most):
            self.peaks[device] = most, self.sample_after(events[: requested.index(most)])
        actions = [event.action for event in events]
        if "oom" in actions:
            last = len(actions) - 1 - actions[::-1].index("oom")
            self.ooms = self.ooms[1 - MAX_OOMS :] + [self.sample_after(events[: last + 1])._replace(oom=events[last])]
        self.heap.apply(events)
        self.requested[device] = requested[-1]
        self.position += len(events)

    def is_new_peak(self, device: int, requested: int) -> bool:
        """An equal one in a later part counts, since a peak among its events says more than a thinned one."""
        if device not in self.peaks:
            return requested > 0
        most, sample = self.peaks[device]
        return requested > most or requested == most and sample.position < self.parts[-1].start.position

    def sample_after(self, events: list[Event]) -> Sample:
        heap = self.heap.copy()
        heap.apply(events)
        return Sample(self.position + len(events), self.time, heap)

    def make_room(self) -> bool:
        """Whether lines were dropped for it."""
        if self.parts[-1].size >= PART_BYTES:
            self.parts.append(Part(self.sample_after([])))
        if len(self.parts) <= MAX_PARTS:
            return False
        while len(self.parts) > PARTS_KEPT + 1:
            start = self.parts.pop(0).start
            if self.parts_gone % self.stride == 0 and start.position:
                self.samples.append(start)
            self.parts_gone += 1
        while len(self.samples) > MAX_SAMPLES:
            self.halve_samples()
        heaps = len(self.samples) + len(self.ooms) + len(self.peaks) + 1
        with job_paused(heaps * len(self.heap.blocks) * SECONDS_PER_THINNED_BLOCK):
            self.thinned = self.thin()
            while sum(map(len, self.thinned)) > PART_BYTES and self.samples:
                self.halve_samples()
                self.thinned = self.thin()
        return True

    def halve_samples(self) -> None:
        self.samples = self.samples[::2] if len(self.samples) > 1 else []
        self.stride *= 2

    def thin(self) -> list[bytes]:
        """What leads up to the first whole part."""
        end = self.parts[0].start
        samples = self.samples + self.ooms + [sample for _, sample in self.peaks.values()]
        earlier = sorted((each for each in samples if each.position <= end.position), key=lambda each: each.position)
        part = Part(Sample(0, 0.0, Heap()))
        part.add(dict(self.facts, optimizer_steps=0), None, [])
        heap = part.start.heap
        for sample in [*earlier, end]:
            line = dict(time=sample.time, thinned=True)
            part.add(line, bridge(heap, sample.heap), [sample.oom] if sample.oom else [])
            heap = sample.heap
        return part.lines
