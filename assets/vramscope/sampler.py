"""Decides what `--live` reads from the allocator, and when, so that it keeps to its share of the job's time.

It drains the events as they are made. If they come faster than that share pays for, there is a gap: the events stay in
PyTorch's ring, for the snapshot, and only the heap is sampled until the job slows down.
"""

from __future__ import annotations

from enum import Enum
from time import monotonic, thread_time, time
from typing import Any

from .allocator import Counters, Part
from .allowance import Allowance
from .cards import Cards
from .events import DEFAULT_POOL, Entry, Event
from .heap import Heap
from .history import Drain, History
from .interpreter import job_paused
from .live_file import LiveFile

# A burst may use the share of this many seconds.
SAVED_SECONDS = 5.0
# Events wait this long for a drain that the share covers.
MAX_LAG_SECONDS = 3.0
# A job that seems idle is drained this often.
IDLE_SECONDS = 1.2
# The cost of one event or block is measured on no fewer than this many.
MIN_MEASURED = 500
FIRST_GUESS_SECONDS = 6e-6
# A gap ends when the job's events would take no more than this part of the share.
CALM = 0.8
COUNTED = ("alloc", "free_requested", "free_completed", "oom")


class State(Enum):
    DRAINING = 1
    # Drains are too dear for now, but one could still close the distance.
    BEHIND = 2
    # The file's events no longer lead to those of the next drain.
    IN_GAP = 3


def last_counted(events: list[Event], count: int) -> list[Event]:
    """The end of the list, with that many of the events that the allocator counts."""
    start = len(events)
    while start and count:
        start -= 1
        count -= events[start].action in COUNTED
    return events[start:]


def with_pools(events: list[Event], segments: list[Entry]) -> list[Event]:
    """Before PyTorch 2.12 an event does not name its pool, but the segment that it made does."""
    private = [each for each in segments if each.get("segment_pool_id", DEFAULT_POOL) != DEFAULT_POOL]
    if not private:
        return events

    def placed(event: Event) -> Event:
        holders = (each for each in private if 0 <= event.address - each["address"] < each["total_size"])
        return event._replace(pool=next((each["segment_pool_id"] for each in holders), DEFAULT_POOL))

    return [placed(event) if event.action in ("segment_alloc", "segment_map") else event for event in events]


class Sampler:
    def __init__(self, history: History, cards: Cards, file: LiveFile, share: float) -> None:
        self.history = history
        self.cards = cards
        self.file = file
        # The job runs on while this thread waits for a disk.
        self.allowance = Allowance(share, share * SAVED_SECONDS, thread_time)
        self.seconds_each = FIRST_GUESS_SECONDS
        self.state = State.DRAINING
        # When the file last caught up with the allocator, and the counters then.
        self.caught_up_at = monotonic()
        self.counters = history.counters
        self.last_tick = monotonic(), history.counters
        self.facts: dict[str, Any] = {}
        self.optimizer_steps = 0

    def tick(self, facts: dict[str, Any]) -> None:
        counters = self.history.allocator.counters()
        then, earlier = self.last_tick
        self.last_tick = monotonic(), counters
        rate = sum(now.events_since(old) for now, old in zip(counters, earlier)) / max(monotonic() - then, 0.1)
        is_calm = rate * self.seconds_each <= CALM * self.allowance.share

        if self.state is State.DRAINING:
            if counters == self.counters:
                # A program that resets the counters at each step can look idle, so a drain that is cheap is still made.
                if not self.history.allocator.has_events_alone:
                    self.caught_up_at = monotonic()
                if monotonic() - self.caught_up_at < IDLE_SECONDS:
                    return self.write(facts)
            with_heap = self.has_changed_segments(counters)
            cost = self.seconds_each * self.items(self.history.in_ring(counters), with_heap)
            is_short = cost < 2 * self.allowance.max_saved
            if is_short and self.allowance.covers(cost):
                return self.drain(facts, with_heap)
            if is_short and monotonic() - self.caught_up_at < MAX_LAG_SECONDS:
                return self.write(facts)
            self.state = State.BEHIND
        if is_calm and self.history.allocator.can_clear and self.allowance.balance() > 0:
            return self.drain(facts, with_heap=True)

        # A sample must not pass an OOM, whose events come when it is saved.
        awaits_save = any(now.ooms > old.ooms for now, old in zip(counters, self.counters))
        unwanted = 0 if self.history.allocator.has_heap_alone else self.history.in_ring(counters)
        cost = self.seconds_each * self.items(unwanted, with_heap=True)
        # Twice, so that the rest of the share pays off any debt.
        if counters != self.counters and self.allowance.covers(2 * cost) and not awaits_save:
            return self.sample(facts, counters, cost)
        return self.write(facts)

    def has_changed_segments(self, counters: list[Counters]) -> bool:
        return any(now.bytes_taken != old.bytes_taken for now, old in zip(counters, self.counters))

    def items(self, events: int, with_heap: bool) -> int:
        """The events and the blocks that a snapshot will have."""
        is_heap_read = with_heap or not self.history.allocator.has_events_alone
        return events + (sum(each.blocks for each in self.last_tick[1]) if is_heap_read else 0)

    def catch_up(self, facts: dict[str, Any], notes: dict[str, Any]) -> None:
        """At an OOM or at the end, whatever it costs."""
        self.drain(facts, with_heap=True, notes=notes)

    def drain(self, facts: dict[str, Any], with_heap: bool, notes: dict[str, Any] | None = None) -> None:
        items = self.items(self.history.in_ring(self.history.allocator.counters()), with_heap)
        with self.allowance.spending():
            with self.history.lock, job_paused(items * self.seconds_each):
                began = thread_time()
                # The job has run on since that was decided.
                with_heap = with_heap or self.has_changed_segments(self.history.allocator.counters())
                line = self.add_drain(self.history.drain(with_heap), with_heap, facts, notes or {})
                if items >= MIN_MEASURED and notes is None:
                    self.seconds_each += ((thread_time() - began) / items - self.seconds_each) / 4
            self.file.write(line, is_urgent=notes is not None)

    def add_drain(self, drain: Drain, has_heap: bool, facts: dict[str, Any], notes: dict[str, Any]) -> bytes:
        self.note_settings(drain.snapshot)
        self.optimizer_steps += drain.optimizer_steps
        self.facts.update(optimizer_steps=self.optimizer_steps)
        if drain.names_pools:
            self.facts.update(names_pools=True)
        if not drain.is_whole:
            self.state = State.IN_GAP
        if self.state is State.IN_GAP and not has_heap:
            return self.add(facts, notes, None, [])

        events = drain.events
        segments = drain.snapshot["segments"] if has_heap else []
        if not drain.names_pools:
            events = [with_pools(own, segments) for own in events]
        after_gap = None
        if self.state is State.IN_GAP:
            # The events since the last sample are at hand, so the gap ends where they begin.
            counts = [now.events_since(old) for now, old in zip(drain.counters, self.counters)]
            events = [last_counted(own, count) for own, count in zip(events, counts)]
            after_gap = Heap.of(segments, self.history.stacks)
            for own in events:
                after_gap.undo(own)
        self.state = State.DRAINING
        self.note_caught_up(drain.counters)
        return self.add(facts, notes, after_gap, events)

    def sample(self, facts: dict[str, Any], counters: list[Counters], cost: float) -> None:
        with self.allowance.spending():
            with job_paused(cost):
                snapshot = self.history.allocator.snapshot(Part.HEAP)
                self.note_settings(snapshot)
                self.note_caught_up(counters)
                self.state = State.IN_GAP
                line = self.add(facts, {}, Heap.of(snapshot["segments"], self.history.stacks), [])
                del snapshot
            self.file.write(line, is_urgent=False)

    def write(self, facts: dict[str, Any]) -> None:
        """A line with no events, which shows that the job is alive."""
        self.file.write(self.add(facts, {}, None, []), is_urgent=False)

    def note_settings(self, snapshot: Entry) -> None:
        settings = snapshot.get("allocator_settings", {})
        self.facts.update(conf=settings.get("PYTORCH_CUDA_ALLOC_CONF") or settings.get("PYTORCH_ALLOC_CONF") or "")

    def note_caught_up(self, counters: list[Counters]) -> None:
        self.caught_up_at, self.counters = monotonic(), counters
        for device, each in enumerate(counters):
            if each != Counters():
                self.cards.add(device)

    def add(
        self, facts: dict[str, Any], notes: dict[str, Any], after_gap: Heap | None, events: list[list[Event]]
    ) -> bytes:
        facts = dict(facts, **self.facts, cards=self.cards.listed())
        return self.file.text.add(round(time(), 2), facts, notes, after_gap, events)
